"""Choosing the scale at which a detector sees a large image, by trying it on a few tiles."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..data.object_sizes import usual_sizes
from . import tiles
from .model import TrainedModel, spread
from .views import View

LEAST_SCORE = 0.05
ENOUGH_OBJECTS = 25  # by the sum of their scores
MOST_TILES = 8  # tried beside the middle one, while too few objects have been found
LEAST_DEVIATION = 0.35  # of the logarithm of a size: the scales that are tried are 0.69 apart
SAMPLED_IMAGES = 200  # of the validation set, for a run that has not recorded its objects' sizes
CLOSE = 0.01  # by so much must a view that shows less be surer, to be chosen


def sureness(scores: np.ndarray, oddness: np.ndarray) -> float:
    """The mean of the scores, each weighted by itself, and lowered by the `oddness` of its size.

    At a wrong scale, many scores are middling and many sizes odd. The best scores are no guide: a
    tile that is shrunk too far holds four times the objects, and some of them score high.
    """
    return float(np.average(scores * np.exp(-np.square(oddness) / 2), weights=scores))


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
        rows = np.zeros((0, 2))  # an object's score, and by how many deviations its size is odd
        others = (layout[i] for i in spread(len(layout), MOST_TILES))
        for x1, y1, x2, y2 in dict.fromkeys([tiles.middle(layout), *others]):
            (sample,) = self._detector.test_step(self.model.batch([pixels[y1:y2, x1:x2]]))
            if 'pred_instances' in sample:
                found = sample.pred_instances.cpu().numpy()
                sides = np.sqrt((found.bboxes[:, 2:] - found.bboxes[:, :2]).prod(1).clip(1))
                usual, deviation = self._usual_sizes[found.labels].T
                new = np.c_[found.scores, np.log(sides / usual) / deviation]
                rows = np.r_[rows, new[found.scores > LEAST_SCORE]]
            if rows[:, 0].sum() >= ENOUGH_OBJECTS:
                break
        return sureness(*rows.T) if (rows[:, 0] > self.model.score_thr).any() else 0.0

    @functools.cached_property
    def _usual_sizes(self) -> np.ndarray:
        """(classes, 2): the usual side and its deviation, which is infinite where none is known."""
        classes, known = self.model.classes, self.model.cfg.get('image_sizes', {}).get('objects')
        if known is None and (dataset := self.model.dataset('val', pipeline=[])) is not None:
            images = map(dataset.get_data_info, spread(len(dataset), SAMPLED_IMAGES))
            known = usual_sizes(
                (classes[one['bbox_label']], *np.subtract(one['bbox'][2:], one['bbox'][:2]))
                for image in images
                for one in image.get('instances', ())
                if 'bbox' in one and one['bbox_label'] < len(classes)
            )
        sizes = {name: (side, math.hypot(own, LEAST_DEVIATION)) for name, side, own in known or ()}
        return np.array([sizes.get(name, (1, np.inf)) for name in classes])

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
