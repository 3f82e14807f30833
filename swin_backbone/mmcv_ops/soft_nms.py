"""Soft non-maximum suppression. As in mmcv, it runs on the CPU, one box after another."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from .nms import refuse_16_bits

_NAIVE, _LINEAR, _GAUSSIAN = range(3)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Return the indices of the kept boxes, and fill the first rows of `dets` with box and score.

    Each round keeps the best box, lowers the others' scores by their overlap with it, and drops
    those that fall below `min_score`. The first of tied boxes wins, so the list of those that are
    waiting is reordered just as mmcv reorders it.
    """
    refuse_16_bits(boxes)
    corners, lowered = boxes.detach().float().numpy(), scores.detach().float().numpy().copy()
    waiting, kept = np.arange(len(corners)), []
    while len(waiting):
        place = lowered[waiting].argmax()
        kept.append(waiting[place])
        waiting[place] = waiting[0]
        waiting = waiting[1:]

        overlaps = _overlaps(corners[kept[-1]], corners[waiting], offset)
        if method == _GAUSSIAN:
            lowered[waiting] *= np.exp(-overlaps * overlaps / sigma)
        else:
            factors = 1 - overlaps if method == _LINEAR else 0
            lowered[waiting] *= np.where(overlaps >= iou_threshold, factors, 1)
        waiting = _without(waiting, lowered[waiting] < min_score)

    indices = np.array(kept, np.int64)
    dets[: len(kept)] = torch.from_numpy(np.column_stack([corners, lowered])[indices])
    return torch.from_numpy(indices)


def _overlaps(box: np.ndarray, others: np.ndarray, offset: int) -> np.ndarray:
    """Return the IoU of one box with each of the others. It is NaN if neither has an area."""

    def area(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        sides = np.maximum(end - start + offset, 0)
        return sides[..., 0] * sides[..., 1]

    shared = area(np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:]))
    with np.errstate(invalid='ignore'):
        return shared / (area(box[:2], box[2:]) + area(others[:, :2], others[:, 2:]) - shared)


def _without(items: np.ndarray, is_dropped: np.ndarray) -> np.ndarray:
    """Drop some items in place, and fill their gaps with those at the end, the last first."""
    count = len(items) - is_dropped.sum()
    items[:count][is_dropped[:count]] = items[count:][~is_dropped[count:]][::-1]
    return items[:count]
