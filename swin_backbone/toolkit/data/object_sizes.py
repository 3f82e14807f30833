"""How large the objects of each class usually are, from which prediction chooses its scale."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

Usual = tuple[
    str, float, float
]  # a class, its usual side in px, and the deviation of the logarithm


def usual_sizes(boxes: Iterable[tuple[str, float, float]]) -> list[Usual]:
    """From each box's class, width and height. A box's side is the root of its area."""
    logarithms = defaultdict(list)
    for name, width, height in boxes:
        logarithms[name].append(np.log(max(width * height, 1)) / 2)
    return [
        (name, round(float(np.exp(np.mean(values))), 1), round(float(np.std(values)), 2))
        for name, values in logarithms.items()
    ]
