"""The typical size of each class's objects, from which prediction chooses its scale."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..iterables import grouped


class ObjectSize(NamedTuple):
    """The sizes of one class. An object's size is the square root of its box's area."""

    name: str
    size: float  # the geometric mean, in pixels
    log_std: float  # the standard deviation of the sizes' logarithms


def typical_sizes(boxes: Iterable[tuple[str, float, float]]) -> list[ObjectSize]:
    """Return the sizes of each class, given each box's class, width and height."""
    log_sizes = grouped((name, np.log(max(width * height, 1)) / 2) for name, width, height in boxes)
    return [
        ObjectSize(name, round(float(np.exp(np.mean(logs))), 1), round(float(np.std(logs)), 2))
        for name, logs in log_sizes.items()
    ]
