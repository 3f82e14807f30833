"""Which labelled object each found one is, and the score threshold that gets the most right."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..prediction.results import Prediction

NOTHING = -1  # in place of a label: as an index, the last row or column of a confusion matrix
SAME_OBJECT = 0.5  # IoU of the boxes
THRESHOLDS = np.arange(1, 20) / 20


class Pairs(NamedTuple):
    """A row for each object that was labelled, found, or both. A missed one has the score 0."""

    labelled: np.ndarray
    found: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray


def pair(instances: Sequence[dict], found: Prediction) -> Pairs:
    """Match a prediction one to one with the `instances` that mmdet's data sets list.

    As many as can be are matched within their class, the surest first, and then the rest across
    classes. As in COCO, a crowd is never missed, and what is found within one is no false alarm.
    """
    from pycocotools.mask import iou
    from scipy.optimize import linear_sum_assignment

    boxes = np.array([one['bbox'] for one in instances], float).reshape(-1, 4)
    labels = np.array([one['bbox_label'] for one in instances], int)
    is_crowd = np.array([one.get('ignore_flag', 0) for one in instances], bool)
    sides = (np.hstack([x[:, :2], x[:, 2:] - x[:, :2]]).astype(float) for x in (found.boxes, boxes))
    is_near = np.reshape(iou(*sides, is_crowd), (len(found.boxes), len(boxes))) >= SAME_OBJECT
    is_alike = found.labels[:, None] == labels
    worth = (is_near & ~is_crowd) * np.where(is_alike, 1, 1e-9) * (1 + found.scores[:, None])
    rows, columns = linear_sum_assignment(worth, maximize=True)
    rows, columns = (indices[worth[rows, columns] > 0] for indices in (rows, columns))

    labelled = np.full(len(found.labels), NOTHING)
    labelled[rows] = labels[columns]
    counts = (labelled != NOTHING) | ~(is_near & is_alike & is_crowd).any(1)
    missed = np.setdiff1d(np.flatnonzero(~is_crowd), columns)
    return Pairs(
        np.concatenate([labelled[counts], labels[missed]]),
        np.concatenate([found.labels[counts], np.full(len(missed), NOTHING)]),
        np.concatenate([found.scores[counts], np.zeros(len(missed))]),
        np.concatenate([found.boxes[counts], boxes[missed]]),
    )


def best_threshold(images: Iterable[Pairs]) -> float | None:
    """The threshold with the best F1 over all objects; of equals, the middle one. None if F1 is 0.

    The surest are matched first, so the pairs above a threshold are those that it would give.
    """
    right, counted = np.zeros((2, len(THRESHOLDS)))
    for pairs in images:
        is_kept = pairs.scores[:, None] > THRESHOLDS
        right += is_kept[pairs.labelled == pairs.found].sum(0)
        counted += is_kept.sum(0) + (pairs.labelled != NOTHING).sum()
    f1 = 2 * right / counted.clip(1)
    best = THRESHOLDS[f1 == f1.max()]
    return float(best[len(best) // 2]) if right.any() else None
