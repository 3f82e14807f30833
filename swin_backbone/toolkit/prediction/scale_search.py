"""Choosing the scale at which a detector sees a large image, by trying each on a few tiles."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..data.object_sizes import ObjectSize, typical_sizes
from ..iterables import evenly_spaced, unique
from . import tiles
from .model import TrainedModel
from .views import View

_LEAST_SCORE = 0.05
_ENOUGH_OBJECTS = 25  # by the sum of their scores
_MOST_TILES = 8  # tried beside the middle one, while too few objects have been found
_LEAST_LOG_STD = 0.35  # of a class's sizes: the logarithms of the scales tried are 0.69 apart
_SAMPLED_IMAGES = 200  # of the validation set, for a run that has not recorded its objects' sizes
_MARGIN = 0.01  # a view that shows less of the image must be this much more confident


def confidence(scores: np.ndarray, size_z_scores: np.ndarray) -> float:
    """Return the mean of the scores, each weighted by itself, and lowered if its size is atypical.

    At a wrong scale, many scores are middling and many sizes odd. The best scores are no guide: a
    tile that is shrunk too far holds four times the objects, and some of them score high.
    """
    return float(np.average(scores * np.exp(-np.square(size_z_scores) / 2), weights=scores))


class ScaleSearch:
    """Tries a detector on the views of an image."""

    def __init__(self, model: TrainedModel) -> None:
        self.model = model

    def best_view(self, pixels: np.ndarray, views: Sequence[View]) -> View:
        """Return the most confident of `views`, which run from the whole image to its own scale.

        If nothing is found, the last: small objects may lie in the tiles that were not tried.
        """
        if len(views) == 1:
            return views[0]
        best, highest = views[-1], 0.0
        for view in views:
            value = self._confidence_in(view.shrink(pixels), view.tiles)
            if value > highest + _MARGIN:
                best, highest = view, value
        return best

    @torch.no_grad()
    def _confidence_in(self, pixels: np.ndarray, layout: list[tiles.Tile]) -> float:
        """Return the confidence over enough tiles. 0 if none has an object that would be kept."""
        scores = z_scores = np.zeros(0)
        others = (layout[i] for i in evenly_spaced(len(layout), _MOST_TILES))
        for x1, y1, x2, y2 in unique([tiles.middle(layout), *others]):
            (sample,) = self._detector.test_step(self.model.batch([pixels[y1:y2, x1:x2]]))
            if 'pred_instances' in sample:
                objects = sample.pred_instances.cpu().numpy()
                is_counted = objects.scores > _LEAST_SCORE
                scores = np.append(scores, objects.scores[is_counted])
                z_scores = np.append(z_scores, self._size_z_scores(objects)[is_counted])
            if scores.sum() >= _ENOUGH_OBJECTS:
                break
        return confidence(scores, z_scores) if (scores > self.model.score_thr).any() else 0.0

    def _size_z_scores(self, objects: Any) -> np.ndarray:
        """Return by how many standard deviations each object's size differs from its class's."""
        sizes = np.sqrt((objects.bboxes[:, 2:] - objects.bboxes[:, :2]).prod(1).clip(1))
        typical, log_std = self._class_sizes[objects.labels].T
        return np.log(sizes / typical) / log_std

    @functools.cached_property
    def _class_sizes(self) -> np.ndarray:
        """(classes, 2): the typical size and its `log_std`, which is infinite if it is unknown."""
        recorded = self.model.image_sizes.objects if self.model.image_sizes else None
        sizes = {
            one.name: (one.size, math.hypot(one.log_std, _LEAST_LOG_STD))
            for one in (self._sizes_in_validation_set() if recorded is None else recorded)
        }
        return np.array([sizes.get(name, (1, np.inf)) for name in self.model.classes])

    def _sizes_in_validation_set(self) -> list[ObjectSize]:
        classes, dataset = self.model.classes, self.model.dataset('val', pipeline=[])
        if dataset is None:
            return []
        infos = map(dataset.get_data_info, evenly_spaced(len(dataset), _SAMPLED_IMAGES))
        return typical_sizes(
            (classes[one['bbox_label']], *np.subtract(one['bbox'][2:], one['bbox'][:2]))
            for info in infos
            for one in info.get('instances', ())
            if 'bbox' in one and one['bbox_label'] < len(classes)
        )

    @functools.cached_property
    def _detector(self) -> Any:
        """The model, on the same weights. A RoI head keeps its low scores, and makes no masks."""
        module = self.model.module
        roi_head = getattr(module, 'roi_head', None)
        if 'score_thr' not in (getattr(roi_head, 'test_cfg', None) or ()):
            return module
        shared = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
        detector = copy.deepcopy(module, shared)
        detector.roi_head.test_cfg['score_thr'] = _LEAST_SCORE
        if not hasattr(detector, 'panoptic_fusion_head'):  # which needs the masks
            detector.roi_head.mask_head = None
        return detector
