"""Grouping, deduplicating and sampling sequences."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

Key = TypeVar('Key')
Value = TypeVar('Value')


def grouped(pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    """Return the values of each key, both in their first order."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(groups)


def unique(values: Iterable[Value]) -> list[Value]:
    """Return the values in their order, without repeats."""
    return list(dict.fromkeys(values))


def batched(values: Iterable[Value], size: int) -> Iterator[list[Value]]:
    """Yield lists of `size` values. The last may be shorter. Python has this from 3.12 on."""
    remaining = iter(values)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def evenly_spaced(length: int, most: int) -> list[int]:
    """Return up to `most` indices below `length`, evenly apart."""
    count = min(length, most)
    return [i * length // count for i in range(count)]
