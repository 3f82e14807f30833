"""Counting the labels that are too fine for a pipeline which resizes once, as the recipes' do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from mmengine.config import Config

from ..data import outlines
from ..data.labels import IGNORE_INDEX, Data, Instance, LabelledImage
from ..data.masks import label_map
from ..data.notes import Notes
from ..data.parallel import in_parallel
from .lookup import first_dataset, type_name
from .size import only_resize

LeastFactor = Callable[[LabelledImage], float]  # the least by which training resizes an image
_LEAST_RATIO = 0.8  # a config that shrinks further at random, as to a tenth, means to lose objects


def count_too_fine_labels(cfg: Config, data: Data) -> Notes:
    """Return notes on the objects that `FilterAnnotations` removes, or the regions that vanish."""
    pipeline = first_dataset(cfg, 'train').get('pipeline') or []
    least_factor = _least_factor(only_resize(pipeline))
    if least_factor is None:
        return Notes()
    if data.task == 'semantic':
        return _count_vanishing_regions(data, least_factor)
    return _count_filtered_objects(data, least_factor, pipeline)


def _least_factor(resize: dict[str, Any]) -> LeastFactor | None:
    scale, factor = resize.get('scale'), resize.get('scale_factor')
    if isinstance(factor, (int, float)):
        return lambda image: factor
    if not isinstance(scale, tuple) or not isinstance(scale[0], int):
        return None
    ratios = resize.get('ratio_range') or [1]
    least_ratio = min(max(min(ratios), _LEAST_RATIO), max(ratios))
    short, long = sorted(int(side * least_ratio) for side in scale)
    return lambda image: min(long / max(image.size), short / min(image.size))


def _count_vanishing_regions(data: Data, least_factor: LeastFactor) -> Notes:
    def count_lost_classes(image: LabelledImage) -> int:
        whole = label_map(data, image)
        size = [max(side, 1) for side in _resized(image, least_factor(image))]
        shrunk = cv2.resize(whole, size, interpolation=cv2.INTER_NEAREST)
        return int((_has_class(whole) & ~_has_class(shrunk)).sum())

    notes = Notes()
    images = [image for image in data.splits['train'] if least_factor(image) < 1]
    for image, count in zip(images, in_parallel(count_lost_classes, images, 'Resizing')):
        reason = 'regions can vanish in training: they are under a pixel wide at this --size'
        notes.add(reason, image.path, count)
    return notes


def _count_filtered_objects(data: Data, least_factor: LeastFactor, pipeline: list[Any]) -> Notes:
    notes = Notes()
    transforms = {type_name(transform): transform for transform in pipeline}
    least_width = max(transforms.get('FilterAnnotations', {}).get('min_gt_bbox_wh', (0,)))
    if not least_width:
        return notes
    boxes_follow_masks = bool(transforms.get('RandomCrop', {}).get('recompute_bbox'))
    width = f'{least_width:g} px wide or less' if least_width >= 1 else 'under a pixel wide'
    reason = f'objects can be left out of training: they are {width} at this --size'
    for image in data.splits['train']:
        for instance in image.single_instances:
            if _width(instance, image, least_factor(image), boxes_follow_masks) <= least_width:
                notes.add(reason, image.path)
    return notes


def _width(
    instance: Instance, image: LabelledImage, factor: float, boxes_follow_masks: bool
) -> float:
    """Return the shorter side of the object's box within the resized image."""
    is_of_mask = boxes_follow_masks and bool(instance.outline)
    x, y, w, h = outlines.bounds(instance.outline, image.size) if is_of_mask else instance.box or ()
    (width, height), (new_width, new_height) = image.size, _resized(image, factor)
    inside_w, inside_h = min(x + w, width) - max(x, 0), min(y + h, height) - max(y, 0)
    shorter = min(inside_w * (new_width / width), inside_h * (new_height / height))
    return int(shorter) if is_of_mask else shorter


def _resized(image: LabelledImage, factor: float) -> list[int]:
    """Return the width and the height, rounded as mmcv does."""
    return [int(side * factor + 0.5) for side in image.size]


def _has_class(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels.ravel(), minlength=256)[:IGNORE_INDEX] > 0
