"""Decoding every image and mask before the first step, in parallel."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm import tqdm

from ...errors import UsageError
from .images import decode, read_bytes
from .labels import Item
from .masks import inspect_mask

Loader = Callable[[Item], np.ndarray]
_SAMPLES = 2**20  # pixels of all images together, from which the scaling is found
_CHUNK = 512


def survey(items: Sequence[Item], own_loader: Loader | None = None) -> None:
    """Fills in what each item's files hold. One error names every file that cannot be read."""
    count = min(max(_SAMPLES // max(len(items), 1), 16), 2**16)
    positions = np.random.default_rng(0).random((2, count))

    def inspect(item: Item) -> str | None:
        try:
            if own_loader:
                pixels = np.atleast_3d(own_loader(item))
            else:
                pixels, item.is_stock_image = decode(read_bytes(item.path), item.path)
            height, width = pixels.shape[:2]
            rows, columns = (positions * [[height], [width]]).astype(int)
            item.size, item.samples = (width, height), pixels[rows, columns]
            del pixels
            if item.mask:
                inspect_mask(item, item.mask)
        except UsageError as error:
            return str(error)
        return None

    # A user's loader may not be safe in threads.
    results = in_parallel(inspect, items, 'Checking images', threads=1 if own_loader else None)
    if faults := list(dict.fromkeys(filter(None, results))):
        more = [f'and {len(faults) - 10} more'] if len(faults) > 10 else []
        heading = [f'{len(faults)} files cannot be used:'] if faults[1:] else []
        raise UsageError('\n  '.join([*heading, *faults[:10], *more]))


def in_parallel(
    work: Callable[[Any], Any], tasks: Sequence[Any], title: str, threads: int | None = None
) -> Iterator[Any]:
    """The codecs release the interpreter's lock. The bar shows only on a terminal."""
    pool = ThreadPoolExecutor(threads or min(os.cpu_count() or 1, 16))
    chunks = (pool.map(work, tasks[at : at + _CHUNK]) for at in range(0, len(tasks), _CHUNK))
    try:
        results = (result for chunk in chunks for result in chunk)
        yield from tqdm(results, title, len(tasks), leave=False, disable=None, unit=' files')
    finally:
        pool.shutdown(cancel_futures=True)
