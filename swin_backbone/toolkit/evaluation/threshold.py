"""Choosing the score threshold at which a detector gets the most right."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .matching import NOTHING, Matches

THRESHOLDS = np.arange(1, 20) / 20


def best_threshold(images: Iterable[Matches]) -> float | None:
    """Return the threshold with the best F1; of equals, the middle one. None if F1 is always 0.

    High scores are matched first, so the matches above a threshold are those that it would give.
    """
    totals = sum(map(_counts, images), np.zeros((2, len(THRESHOLDS))))
    return float(THRESHOLDS[_best_index(totals)]) if totals[0].any() else None


def held_out_f1(images: Iterable[Matches]) -> float:
    """Return F1 with each image judged at the threshold that is best for all the others."""
    counts = list(map(_counts, images))
    totals = np.sum(counts, 0)
    judged = [own[:, _best_index(totals - own)] for own in counts]
    true_positives, objects = np.sum(judged, 0)
    return float(2 * true_positives / max(objects, 1))


def _counts(matches: Matches) -> np.ndarray:
    """Return (2, thresholds): the true positives, and the predicted plus the labelled objects."""
    is_kept = matches.scores[:, None] > THRESHOLDS
    true_positives = is_kept[matches.labelled == matches.predicted].sum(0)
    return np.stack([true_positives, is_kept.sum(0) + (matches.labelled != NOTHING).sum()])


def _best_index(counts: np.ndarray) -> int:
    f1 = 2 * counts[0] / np.maximum(counts[1], 1)
    (best,) = np.nonzero(f1 == f1.max())
    return int(best[len(best) // 2])
