"""Counting the labels that are too fine for a pipeline which resizes once, as the recipes do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from mmengine.config import Config

from ..data import outlines
from ..data.labels import Data, Item, Shape
from ..data.masks import IGNORED, label_map
from ..data.scanning import in_parallel
from .lookup import leaf_datasets, type_name

Zoom = Callable[[Item], float]  # the least factor by which training resizes an image


def count_too_fine(cfg: Config, data: Data) -> None:
    """Note the objects that `FilterAnnotations` removes, and the regions that shrinking does."""
    pipeline = leaf_datasets(cfg.train_dataloader.dataset)[0].get('pipeline') or []
    steps, items = {type_name(step): step for step in pipeline}, data.splits['train']
    if (zoom := _least_zoom([step for step in pipeline if 'Resize' in type_name(step)])) is None:
        return
    if data.task == 'semantic':
        shrunk = [item for item in items if zoom(item) < 1]
        lost = in_parallel(lambda item: _lost_classes(data, item, zoom(item)), shrunk, 'Resizing')
        reason = 'regions can vanish in training: they are under a pixel wide at this --size'
        for item, count in zip(shrunk, lost):
            data.notes.add(reason, item.path, count)
    elif least := max(steps.get('FilterAnnotations', {}).get('min_gt_bbox_wh', (0,))):
        by_mask = bool(steps.get('RandomCrop', {}).get('recompute_bbox'))
        reason = f'objects can be left out of training: they are {least:g} px wide or less'
        for item in items:
            shapes = (shape for shape in item.shapes if not shape.is_crowd)
            count = sum(_width(shape, item, zoom(item), by_mask) <= least for shape in shapes)
            data.notes.add(f'{reason} at this --size', item.path, count)


def _least_zoom(resizes: list[Any]) -> Zoom | None:
    step = resizes[0] if len(resizes) == 1 and resizes[0].get('keep_ratio') else {}
    scale, factor = step.get('scale'), step.get('scale_factor')
    if isinstance(factor, (int, float)):
        return lambda item: factor
    if not isinstance(scale, tuple) or not isinstance(scale[0], int):
        return None
    short, long = sorted(int(side * min(step.get('ratio_range') or [1])) for side in scale)
    return lambda item: min(long / max(item.size), short / min(item.size))


def _width(shape: Shape, item: Item, zoom: float, by_mask: bool) -> float:
    """Return the shorter side of the object's box within the resized image, at its least."""
    by_mask = by_mask and bool(shape.outline)
    x, y, w, h = outlines.bounds(shape.outline, item.size) if by_mask else shape.box or ()
    sides = min(x + w, item.size[0]) - max(x, 0), min(y + h, item.size[1]) - max(y, 0)
    zooms = (int(side * zoom + 0.5) / side for side in item.size)  # each side is rounded
    width = min(side * factor for side, factor in zip(sides, zooms))
    return int(width) if by_mask else width


def _lost_classes(data: Data, item: Item, zoom: float) -> int:
    whole = label_map(data, item)
    size = [max(int(side * zoom + 0.5), 1) for side in whole.shape[::-1]]  # as mmcv rounds
    shrunk = cv2.resize(whole, size, interpolation=cv2.INTER_NEAREST)
    before, after = (np.bincount(x.ravel(), minlength=256)[:IGNORED] > 0 for x in (whole, shrunk))
    return int((before & ~after).sum())
