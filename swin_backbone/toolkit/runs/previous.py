"""`--weights RUN`: keeping the settings on which the run's weights depend.

The run's config comes out of a checkpoint, so only numbers are taken from it, and never a `type`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from mmengine.config import Config

from ... import log
from ..config.lookup import dicts_in, is_segmenter, leaf_datasets, type_name
from ..config.weights import Weights, classes_of
from ..data.labels import Data
from ..recipes.settings import Kept

_HEADS = ('neck', 'rpn_head', 'roi_head', 'decode_head', 'auxiliary_head')
_OF_MASKS = ('mask_head', 'mask_roi_extractor')  # a detector may gain or lose these
_OF_TRAINING = ('train_cfg', 'init_cfg', 'drop_path_rate', 'with_cp', 'frozen_stages')


def earlier_run(cfg: Config, weights: Weights, data: Data) -> Config | None:
    """Return the config of the run that is continued: one of this kind, with a class in common."""
    run = weights.run
    if run is None or is_segmenter(run) != is_segmenter(cfg):
        return None
    is_semantic = data.task == 'semantic'  # then the first class is only the background
    return run if {*classes_of(weights.content)} & {*data.classes[is_semantic:]} else None


def settings_to_keep(recipe: Config, weights: Weights, data: Data) -> Kept | None:
    """Return the size, stages and anchors of the run, if this recipe can hold its model."""
    if (run := earlier_run(recipe, weights, data)) is None:
        return None
    steps = leaf_datasets(run.test_dataloader.dataset)[0] if run.get('test_dataloader') else {}
    resizes = [step for step in dicts_in(steps) if 'Resize' in type_name(step)]
    resize = resizes[0] if len(resizes) == 1 and resizes[0].get('keep_ratio') else {}
    sides = set(np.ravel(resize.get('scale') or ()).tolist())
    is_sized_alike = len(sides) == 1 or resize.get('scale_factor') == 2
    if not is_sized_alike or _layers(run) != _layers(recipe):
        log.warning(
            f"The model or the resizing of {weights.location} is not a recipe's, so it is only a "
            "start. To go on with that very model, give its run's directory as the config too"
        )
        return None
    generator = run.model.get('rpn_head', {}).get('anchor_generator', {})
    anchors = {key: generator[key] for key in ('strides', 'scales', 'ratios') if key in generator}
    stages = len(run.model.backbone.get('out_indices', range(4)))
    return Kept(min(sides, default=None), stages, anchors)


def keep_model(cfg: Config, run: Config) -> None:
    """Give a recipe's model the numbers of the run's. A cap on detections may only have grown."""
    _copy_numbers(run.model.backbone, cfg.model.backbone, ('in_channels',))
    caps = [c.model.test_cfg.get('rcnn', {}).get('max_per_img', 0) for c in (run, cfg)]
    for part in (*_HEADS, *['test_cfg'] * (caps[0] >= caps[1])):
        if cfg.model.get(part):
            _copy_numbers(run.model[part], cfg.model[part])


def _layers(cfg: Config) -> list[str]:
    """Return the types of all that follows the backbone, except for masks."""
    parts = [cfg.model.get(name) or {} for name in _HEADS]
    parts = [{k: v for k, v in part.items() if k not in _OF_MASKS} for part in parts]
    return sorted(name for name in map(type_name, dicts_in(parts)) if not name.endswith('Loss'))


def _copy_numbers(source: Any, target: Any, skipped: tuple[str, ...] = ()) -> None:
    for key, value in source.items():
        if key in (*_OF_TRAINING, *skipped) or key.startswith('loss'):
            continue
        if isinstance(value, dict) and isinstance(target.get(key), dict):
            _copy_numbers(value, target[key])
        elif _is_numbers(value):
            target[key] = value


def _is_numbers(value: Any) -> bool:
    is_several = isinstance(value, (list, tuple))
    return all(map(_is_numbers, value)) if is_several else isinstance(value, (int, float))
