"""Choosing the scale at which a detector sees a large image, by trying it on a few tiles."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from . import tiles
from .model import TrainedModel, spread
from .sizes import View

LEAST_SCORE = 0.05
ENOUGH_OBJECTS = 25  # by the sum of their scores
MOST_TILES = 8  # tried beside the middle one, while too few objects have been found
CLOSE = 0.01  # by so much must a view that shows less be surer, to be chosen


def sureness(scores: Sequence[float]) -> float:
    """The mean of the scores, each weighted by itself. At a wrong scale, many are middling.

    The best scores are no guide: a tile that is shrunk too far holds four times the objects, and
    some of them score high.
    """
    return float(np.average(scores, weights=scores))


class ScaleTrial:
    """Tries a detector on the views of an image."""

    def __init__(self, model: TrainedModel) -> None:
        self.model = model

    def surest_view(self, pixels: np.ndarray, views: Sequence[View]) -> View:
        """Choose among `views`, which run from the whole image to its own scale.

        If nothing is found, the last: small objects may lie in the tiles that were not tried.
        """
        if len(views) == 1:
            return views[0]
        chosen, highest = views[-1], 0.0
        for view in views:
            if (found := self._sureness(view.shrink(pixels), view.tiles)) > highest + CLOSE:
                chosen, highest = view, found
        return chosen

    @torch.no_grad()
    def _sureness(self, pixels: np.ndarray, layout: list[tiles.Tile]) -> float:
        """Over enough tiles to judge by. 0 if none has an object that would be kept."""
        scores: list[float] = []
        others = (layout[i] for i in spread(len(layout), MOST_TILES))
        for x1, y1, x2, y2 in dict.fromkeys([tiles.middle(layout), *others]):
            (sample,) = self._detector.test_step(self.model.batch([pixels[y1:y2, x1:x2]]))
            found = sample.pred_instances.scores.tolist() if 'pred_instances' in sample else []
            scores += [score for score in found if score > LEAST_SCORE]
            if sum(scores) >= ENOUGH_OBJECTS:
                break
        return sureness(scores) if max(scores, default=0) > self.model.score_thr else 0.0

    @functools.cached_property
    def _detector(self) -> Any:
        """The model, on the same weights. An R-CNN keeps its low scores, and makes no masks."""
        module = self.model.module
        if 'score_thr' not in (getattr(getattr(module, 'roi_head', None), 'test_cfg', None) or ()):
            return module
        twin = copy.deepcopy(module, {id(x): x for x in (*module.parameters(), *module.buffers())})
        twin.roi_head.test_cfg['score_thr'] = LEAST_SCORE
        if not hasattr(twin, 'panoptic_fusion_head'):  # which needs the masks
            twin.roi_head.mask_head = None
        return twin
