"""Choosing the scale at which a detector sees a large image, by trying it on a few tiles."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from . import tiles
from .model import TrainedModel, spread
from .sizes import View

ENOUGH_OBJECTS = 5
MOST_TILES = 8  # tried beside the middle one, while too few objects have been found
CLOSE = 1.5  # a view that shows less must have this many times less doubt, to be chosen


def surest_view(model: TrainedModel, pixels: np.ndarray, views: Sequence[View]) -> View:
    """The view in which the detector is surest. `views` runs from the whole image to its own scale.

    If nothing is found, that is the last: small objects may lie in the tiles that were not tried.
    """
    if len(views) == 1:
        return views[0]
    chosen, least = views[-1], np.inf
    for view in views:
        if (doubt := _doubt(model, view.shrink(pixels), view.tiles)) * CLOSE < least:
            chosen, least = view, doubt
    return chosen


def _doubt(model: TrainedModel, pixels: np.ndarray, layout: list[tiles.Tile]) -> float:
    """How far the best objects' scores are from 1. Infinite if there is no object.

    Scores below the model's own threshold do not count, or an image of one object would do best at
    the scale that gives it the most false alarms.
    """
    scores: list[float] = []
    others = (layout[i] for i in spread(len(layout), MOST_TILES))
    for x1, y1, x2, y2 in dict.fromkeys([tiles.middle(layout), *others]):
        (sample,) = model.samples([pixels[y1:y2, x1:x2]])
        found = sample.pred_instances.scores.tolist() if 'pred_instances' in sample else []
        scores += [score for score in found if score > model.score_thr]
        if len(scores) >= ENOUGH_OBJECTS:
            break
    return float(1 - np.mean(sorted(scores)[-ENOUGH_OBJECTS:])) if scores else np.inf
