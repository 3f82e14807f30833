"""Decoding every image and mask before the first step, in parallel, and remembering the result."""

from __future__ import annotations

import gzip
import hashlib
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
from .images import decode, read_bytes
from .labels import Item
from .masks import inspect_mask

Loader = Callable[[Item], np.ndarray]
_SAMPLES = 2**20  # pixels of all images together, from which the scaling is found
_CACHE_VERSION = 1  # to be raised whenever decoding would find something else in the same files


def survey(
    items: Sequence[Item], own_loader: Loader | None = None, cache: Path | None = None
) -> None:
    """Fill in what each item's files hold. One error names every file that cannot be read.

    The folder `cache` keeps the findings, so that unchanged files are not decoded again.
    """
    count = min(max(_SAMPLES // max(len(items), 1), 16), 2**16)
    positions = np.random.default_rng(0).random((2, count))
    listing = ascii([_CACHE_VERSION, *((str(item.path), str(item.mask)) for item in items)])
    name = f'{hashlib.sha256(listing.encode()).hexdigest()[:16]}.json.gz'
    file = cache / name if cache and not own_loader else None
    stamps = [_stamp(item) if file else '' for item in items]
    known: dict[str, list] = {}
    with suppress(OSError, EOFError, ValueError, zlib.error):  # gzip's checksum finds any damage
        known = json.loads(gzip.decompress(file.read_bytes())) if file else {}

    def inspect(item: Item, stamp: str) -> str | None:
        if stamp in known:
            size, dtype, samples, values, *rest = known[stamp]
            item.size, item.mask_values = tuple(size), frozenset(values)
            item.samples = np.frombuffer(bytearray.fromhex(samples), dtype).reshape(count, -1)
            item.is_stock_image, item.is_stock_mask, item.mask_checksum = rest
            return None
        try:
            _decode(item, own_loader, positions)
        except UsageError as error:
            return str(error)
        return None

    threads = 1 if own_loader else None  # a user's loader may not be safe in threads
    results = in_parallel(
        lambda pair: inspect(*pair), list(zip(items, stamps)), 'Checking images', threads
    )
    if faults := list(dict.fromkeys(filter(None, results))):
        more = [f'and {len(faults) - 10} more'] if len(faults) > 10 else []
        heading = [f'{len(faults)} files cannot be used:'] if faults[1:] else []
        raise UsageError('\n  '.join([*heading, *faults[:10], *more]))
    if file and known.keys() != set(stamps):
        with suppress(OSError), replacing(file) as partial:
            records = json.dumps(dict(zip(stamps, map(_record, items))))
            partial.write_bytes(gzip.compress(records.encode(), 1))


def in_parallel(work: Callable, tasks: Sequence, title: str, threads: int | None = None) -> list:
    """Return `work` of each task, done in threads. The bar shows only on a terminal."""
    threads = threads or min(os.cpu_count() or 1, 16)
    return thread_map(work, tasks, max_workers=threads, desc=title, leave=False, disable=None)


def _decode(item: Item, own_loader: Loader | None, positions: np.ndarray) -> None:
    if own_loader:
        pixels = np.atleast_3d(own_loader(item))
    else:
        pixels, item.is_stock_image = decode(read_bytes(item.path), item.path)
    height, width = pixels.shape[:2]
    rows, columns = (positions * [[height], [width]]).astype(int)
    item.size, item.samples = (width, height), pixels[rows, columns]
    del pixels  # before the mask takes its memory
    if item.mask:
        inspect_mask(item, item.mask)


def _stamp(item: Item) -> str:
    """Return the path, size and time of change of each of the item's files."""
    files = {path: path.stat() for path in (item.path, item.mask) if path and os.path.exists(path)}
    return ascii([(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in files.items()])


def _record(item: Item) -> list[object]:
    samples = [item.samples.dtype.str, item.samples.tobytes().hex()]
    rest = [item.is_stock_image, item.is_stock_mask, item.mask_checksum]
    return [item.size, *samples, sorted(item.mask_values), *rest]
