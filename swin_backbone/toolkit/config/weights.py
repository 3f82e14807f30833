"""`--weights`: starting any config from a backbone, or from a whole model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mmengine.config import Config

from ... import checkpoint, log
from ...errors import UsageError
from ..data.classes import Known
from .lookup import classes_in, dicts_in, is_segmenter
from .text import from_text

_FIRST_HEAD_WEIGHTS = ('neck.lateral_convs.0.conv.weight', 'decode_head.bottleneck.conv.weight')


@dataclass(frozen=True)
class Weights:
    """A checkpoint to start from."""

    location: str
    content: Any
    is_from_directory: bool = False  # of a run

    @cached_property
    def run(self) -> Config | None:
        """The config of the run that saved the file. None for others' models, such as COCO's."""
        meta = self.content.get('meta') if isinstance(self.content, Mapping) else None
        text = meta.get('cfg') if isinstance(meta, Mapping) else None
        saved = (from_text(text) if isinstance(text, str) else None) or {}
        is_ours = 'model' in saved and (self.is_from_directory or 'image_sizes' in saved)
        return Config(saved) if is_ours else None

    @property
    def known(self) -> Known | None:
        """The task and the classes of that run."""
        if self.run is None or not (classes := classes_of(self.content)):
            return None
        has_masks = any('mask_head.' in key for key in tensors_of(self.content))
        task = 'semantic' if is_segmenter(self.run) else 'instances' if has_masks else 'boxes'
        return Known(task, classes)

    def heads_for(self, cfg: Config) -> list[str]:
        """Return the parts of the config's model, besides the backbone, that the file has too."""
        parts = {key.partition('.')[0] for key in tensors_of(self.content)}
        return sorted(parts & cfg.model.keys() - {'backbone'}) if 'backbone' in parts else []

    def head_width(self, cfg: Config) -> int | None:
        """Return the width of the file's neck or decoder, if the config's model has one too."""
        heads, tensors = tuple(self.heads_for(cfg)), tensors_of(self.content)
        found = (key for key in _FIRST_HEAD_WEIGHTS if key in tensors and key.startswith(heads))
        return next((len(tensors[key]) for key in found), None)


def tensors_of(content: Any) -> dict[str, Any]:
    """Return a whole model's state_dict from a checkpoint, without DDP's prefix."""
    saved = content.get('state_dict', content) if isinstance(content, Mapping) else {}
    return {str(key).removeprefix('module.'): value for key, value in saved.items()}


def classes_of(checkpoint: dict) -> list[str]:
    """Return the classes that a checkpoint was trained on, if it names them."""
    meta = checkpoint.get('meta') or {}
    return classes_in({k.lower(): v for k, v in (meta.get('dataset_meta') or meta).items()})


def set_weights(cfg: Config, weights: Weights) -> None:
    """Start from `weights`, in place of every start that the config names."""
    owner = next((part for part in dicts_in(cfg.model) if part.get('backbone')), None)
    if owner is None:
        raise UsageError(f'--weights needs a model with a backbone, and {cfg.filename} has none')
    for part in (owner, owner['backbone']):
        part.pop('pretrained', None)
    if heads := weights.heads_for(cfg):
        owner['backbone']['init_cfg'], cfg.load_from = None, weights.location
    else:
        owner['backbone']['init_cfg'] = dict(type='Pretrained', checkpoint=weights.location)
        if cfg.get('load_from'):
            cfg.load_from = None
    more = f', and what fits of {", ".join(heads)}' if heads else ''
    log.info(f'Starting from {weights.location} (the backbone{more})')


def match_backbone(cfg: Config, weights: Weights, options: Collection[str]) -> None:
    """Give a recipe's backbone the architecture of the file's."""
    found = checkpoint.find_backbone(weights.content, weights.location)
    arguments, unknown = checkpoint.arguments_of(found, checkpoint.load_config(weights.location))
    if missing := [name for name in unknown if f'model.backbone.{name}' not in options]:
        raise UsageError(
            f'{weights.location} does not reveal its {missing[0]}. '
            f'Add --cfg-options model.backbone.{missing[0]}=VALUE'
        )
    if tuple(arguments['strides']) != (4, 2, 2, 2):
        raise UsageError(
            f'the recipes need a Swin with the strides (4, 2, 2, 2), and {weights.location} has '
            f'{arguments["strides"]}. Give a config that fits it'
        )
    del arguments['in_channels']  # the images decide that, and the stem is fitted to them
    cfg.model.backbone.update(arguments)
