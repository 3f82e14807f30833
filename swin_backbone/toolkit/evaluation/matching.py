"""Matching the objects that a model predicts with those that are labelled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..prediction.results import Prediction

NOTHING = -1  # in place of a label: as an index, the last row or column of a confusion matrix
_MATCH_IOU = 0.5
_WEIGHT_ACROSS_CLASSES = 1e-9  # so small that it never displaces a match within a class


class Matches(NamedTuple):
    """A row for each object that was labelled, predicted, or both. A missed one has the score 0."""

    labelled: np.ndarray  # (N,) class indices, or NOTHING
    predicted: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2


def match_objects(instances: Sequence[dict], prediction: Prediction) -> Matches:
    """Match a prediction one to one with the `instances` that mmdet's data sets list.

    As many as can be are matched within their class, the highest scores first, and then the rest
    across classes. As in COCO, a crowd is never missed, and an object within one is not false.
    """
    from pycocotools.mask import iou
    from scipy.optimize import linear_sum_assignment

    boxes = np.array([one['bbox'] for one in instances], float).reshape(-1, 4)
    labels = np.array([one['bbox_label'] for one in instances], int)
    is_crowd = np.array([one.get('ignore_flag', 0) for one in instances], bool)

    # Rows are predicted objects, and columns labelled ones.
    ious = iou(_xywh(prediction.boxes), _xywh(boxes), is_crowd)
    overlaps = np.reshape(ious, (len(prediction.boxes), len(boxes))) >= _MATCH_IOU
    is_same_class = prediction.labels[:, None] == labels
    weights = np.where(is_same_class, 1, _WEIGHT_ACROSS_CLASSES) * (1 + prediction.scores[:, None])
    weights = np.where(overlaps & ~is_crowd, weights, 0)
    rows, columns = linear_sum_assignment(weights, maximize=True)
    is_match = weights[rows, columns] > 0
    rows, columns = rows[is_match], columns[is_match]

    labelled = np.full(len(prediction.labels), NOTHING)
    labelled[rows] = labels[columns]
    is_in_crowd = (overlaps & is_same_class & is_crowd).any(1)
    is_counted = (labelled != NOTHING) | ~is_in_crowd
    missed = np.setdiff1d(np.flatnonzero(~is_crowd), columns)
    return Matches(
        np.concatenate([labelled[is_counted], labels[missed]]),
        np.concatenate([prediction.labels[is_counted], np.full(len(missed), NOTHING)]),
        np.concatenate([prediction.scores[is_counted], np.zeros(len(missed))]),
        np.concatenate([prediction.boxes[is_counted], boxes[missed]]),
    )


def _xywh(corners: np.ndarray) -> np.ndarray:
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).astype(float)
