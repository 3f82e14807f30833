"""Keeping a detector with queries, such as DINO, from choosing more of them than there are."""

from __future__ import annotations

import math
from itertools import count

from mmengine.config import Config, ConfigDict

from ... import log
from ..data.labels import Data
from .lookup import SPLITS, dicts_in, dicts_of_type, pipelines_of, training_pipelines, type_name
from .size import long_sides

_CROP_ELONGATION = 2  # that a random crop may have, whatever the image's own


def pad_for_queries(cfg: Config, data: Data) -> None:
    """Pad the images that have fewer positions in their maps than the model picks queries from."""
    side = _least_side(cfg.model)
    if side is None:
        return
    pipelines = training_pipelines(cfg)
    pipelines += [one for split in SPLITS[1:] for one in pipelines_of(cfg, split)]
    elongation = max(_CROP_ELONGATION, *(max(one.size) / min(one.size) for one in data.images))
    sides = long_sides(pipelines) or [max(image.size) for image in data.images]
    if min(sides) / elongation >= side:
        return
    unpadded = [one for one in pipelines if _ends_unpadded(one, side)]
    for pipeline in unpadded:
        if _ends_unpadded(pipeline, side):  # two splits may share one
            pipeline.insert(-1, _padding(side))
    if unpadded:
        log.info(
            f'Smaller images are padded to {side} px, so that the model can choose its '
            f'{cfg.model.num_queries} queries in them'
        )


def cap_detections_at_queries(model: ConfigDict, classes: int) -> None:
    """Lower a cap on detections to one for each query and class. mmdet fails on a higher one."""
    queries = [part['num_queries'] for part in dicts_in(model) if 'num_queries' in part]
    test_cfg = model.get('test_cfg') or {}
    for key in ('max_per_img', 'max_per_image'):
        if queries and key in test_cfg:
            test_cfg[key] = min(test_cfg[key], min(queries) * classes)


def _least_side(model: ConfigDict) -> int | None:
    """Return the side of the least square with a position for each query, if the model needs it."""
    if not (model.get('as_two_stage') and model.get('num_queries')):
        return None
    stages = model.backbone.get('out_indices', range(4))
    levels = model.get('num_feature_levels', 4)
    strides = [4 * 2 ** (min(stages) + level) for level in range(levels)]
    return next(
        side
        for side in count(16, 16)
        if sum(math.ceil(side / stride) ** 2 for stride in strides) >= model.num_queries
    )


def _padding(side: int) -> ConfigDict:
    """Return a transform that pads only the pixels, so the model masks them as a batch's."""
    pad = dict(type='Pad', size=(side, side))  # which never crops
    return ConfigDict(type='KeyMapper', mapping=dict(img='img'), auto_remap=True, transforms=[pad])


def _ends_unpadded(pipeline: list[ConfigDict], side: int) -> bool:
    """Whether the pipeline packs an image that no `Pad` has brought to `side`."""
    is_padded = any(min(one.get('size') or [0]) >= side for one in dicts_of_type(pipeline, 'Pad'))
    return type_name(pipeline[-1]).startswith('Pack') and not is_padded
