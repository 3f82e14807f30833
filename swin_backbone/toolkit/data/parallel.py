"""Doing the same work on many files, in threads."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from tqdm.contrib.concurrent import thread_map

Input = TypeVar('Input')
Output = TypeVar('Output')

_MOST_THREADS = 16  # each holds one decoded image


def in_parallel(
    work: Callable[[Input], Output], inputs: Sequence[Input], title: str, threads: int | None = None
) -> list[Output]:
    """Return `work` of each input, in order. A terminal shows a progress bar with `title`."""
    threads = threads or min(os.cpu_count() or 1, _MOST_THREADS)
    return thread_map(work, inputs, max_workers=threads, desc=title, leave=False, disable=None)
