"""Decoding every image and mask before the first step, in parallel, and remembering the result."""

from __future__ import annotations

import gzip
import json
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from tqdm.contrib.concurrent import thread_map

from ...errors import UsageError
from ...files import replacing
from .folders import some
from .images import Decoded, checksum, decode, read_bytes
from .labels import Item
from .masks import inspect_mask

Loader = Callable[[Item], np.ndarray]
_SAMPLES = 2**20  # pixels of all images together, from which the scaling is found
_MOST_KEPT = 64  # files in the cache, each for one list of images
_VERSION = 5  # of the cache: raise it when decoding would find something else in the same files


def survey(
    items: Sequence[Item], own_loader: Loader | None = None, cache: Path | None = None
) -> None:
    """Fill in what each item's files hold. The folder `cache` spares decoding unchanged ones."""
    count = min(max(_SAMPLES // max(len(items), 1), 16), 2**16)
    positions = np.random.default_rng(0).random((2, count))
    name = zlib.crc32(ascii([_VERSION, *((item.path, item.mask) for item in items)]).encode())
    file = cache / f'{name:x}.json.gz' if cache and not own_loader else None
    known: dict[str, dict] = {}
    with suppress(OSError, EOFError, ValueError, zlib.error):  # gzip's checksum finds any damage
        known = json.loads(gzip.decompress(file.read_bytes())) if file else {}

    def inspect(item: Item) -> tuple[str, dict | str]:
        stats = [(p, p.stat()) for p in (item.path, item.mask) if p and os.path.exists(p)]
        key = ascii([count, *((str(path), stat.st_size, stat.st_mtime_ns) for path, stat in stats)])
        try:
            return key, known.get(key) or _decode(item, own_loader, positions)
        except UsageError as error:
            return key, str(error)

    # A user's loader may not be safe in threads.
    results = in_parallel(inspect, items, 'Checking images', threads=1 if own_loader else None)
    if faults := list(dict.fromkeys(found for _, found in results if isinstance(found, str))):
        heading = f'{len(faults)} files cannot be used:\n  ' if faults[1:] else ''
        raise UsageError(heading + some(faults, 10, '\n  '))
    for item, (_, found) in zip(items, results):
        vars(item).update(found, size=tuple(found['size']))
        for field in found.keys() & {'samples', 'samples_with_alpha'}:
            dtype, content = found[field]
            vars(item)[field] = np.frombuffer(bytearray.fromhex(content), dtype).reshape(count, -1)
        item.mask_values = frozenset(item.mask_values)
    if file and known != dict(results):
        with suppress(OSError), replacing(file) as partial:
            partial.write_bytes(gzip.compress(json.dumps(dict(results)).encode(), 1))
            for old in sorted(file.parent.glob('*.gz'), key=os.path.getmtime)[:-_MOST_KEPT]:
                old.unlink()


def in_parallel(work: Callable, tasks: Sequence, title: str, threads: int | None = None) -> list:
    """Return `work` of each task, done in threads. The bar shows only on a terminal."""
    threads = threads or min(os.cpu_count() or 1, 16)
    return thread_map(work, tasks, max_workers=threads, desc=title, leave=False, disable=None)


def _decode(item: Item, own_loader: Loader | None, positions: np.ndarray) -> dict:
    """Return the fields of the item that decoding finds, in the types of JSON."""
    content = b'' if own_loader else read_bytes(item.path)
    pixels, is_stock, whole = (
        Decoded(np.atleast_3d(own_loader(item)), True) if own_loader else decode(content, item.path)
    )
    item.size = width, height = pixels.shape[1], pixels.shape[0]
    places = tuple((positions * [[height], [width]]).astype(int))
    found = inspect_mask(item, item.mask) if item.mask else {}
    found['checksum'] = checksum(content) if content else ''
    for field, image in dict(samples=pixels, samples_with_alpha=whole).items():
        if image is not None:
            found[field] = image.dtype.str, image[places].tobytes().hex()
    return dict(found, size=item.size, is_stock_image=is_stock)
