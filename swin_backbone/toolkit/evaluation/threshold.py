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
    true_positives, predicted, labelled = np.zeros((3, len(THRESHOLDS)))
    for matches in images:
        is_kept = matches.scores[:, None] > THRESHOLDS
        true_positives += is_kept[matches.labelled == matches.predicted].sum(0)
        predicted += is_kept.sum(0)
        labelled += (matches.labelled != NOTHING).sum()
    if not true_positives.any():
        return None
    f1 = 2 * true_positives / (predicted + labelled)
    best = THRESHOLDS[f1 == f1.max()]
    return float(best[len(best) // 2])
