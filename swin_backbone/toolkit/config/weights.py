"""`--weights`: starting a config from a backbone, or from a whole model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mmengine.config import Config
from mmengine.registry import MODELS

from ... import log
from ...checkpoint.locations import HUB
from ...errors import UsageError
from .load import require_toolbox
from .lookup import class_of, dicts_in, dicts_of_type, swin_config, type_name


@dataclass(frozen=True)
class Weights:
    """A checkpoint to start from."""

    location: str
    content: Any
    is_from_run_directory: bool = False  # whether the user named the run, and not the file

    def heads_for(self, cfg: Config) -> list[str]:
        """Return the parts of the config's model, besides the backbone, that the file has too."""
        parts = {key.partition('.')[0] for key in state_dict_of(self.content)}
        if 'backbone' not in parts:
            return []
        return sorted((parts & cfg.model.keys()) - {'backbone'})


def state_dict_of(content: Any) -> dict[str, Any]:
    """Return a whole model's tensors from a checkpoint, without DDP's prefix."""
    saved = content.get('state_dict', content) if isinstance(content, Mapping) else {}
    return {str(key).removeprefix('module.'): value for key, value in saved.items()}


def set_weights(cfg: Config, weights: Weights) -> None:
    """Start from `weights`, in place of any that the config names."""
    model = next((part for part in dicts_in(cfg.model) if part.get('backbone')), None)
    if model is None:
        raise UsageError(f'--weights needs a model with a backbone, and {cfg.filename} has none')
    for part in (model, model['backbone']):
        part.pop('pretrained', None)
    heads = weights.heads_for(cfg)
    if heads:
        model['backbone']['init_cfg'] = None
        cfg.load_from = weights.location
        loaded = f'the backbone, and what fits of {", ".join(heads)}'
    else:
        model['backbone']['init_cfg'] = dict(type='Pretrained', checkpoint=weights.location)
        if cfg.get('load_from'):
            cfg.load_from = None
        loaded = 'the backbone'
    log.info(f'Starting from {weights.location} ({loaded})')


def switch_to_our_backbone(cfg: Config, is_for_any_file: bool) -> None:
    """Put SwinBackbone in place of a toolbox's Swin that is to load a backbone's file.

    Theirs reads only the layout that its config expects, and of another may load nothing.

    Args:
        is_for_any_file: If False, only a model from Hugging Face is a reason to switch.
    """
    swin = swin_config(cfg)
    if swin is None or type_name(swin) != 'SwinTransformer':
        return
    starts = dicts_of_type(swin.get('init_cfg'), 'Pretrained')
    if not any(is_for_any_file or str(one.get('checkpoint')).startswith(HUB) for one in starts):
        return
    require_toolbox(cfg)
    if class_of(cfg, MODELS, swin['type']).__module__.startswith(('mmdet.', 'mmseg.')):
        swin['type'] = 'swin_backbone.SwinBackbone'
        log.info('SwinBackbone replaces SwinTransformer, to read these weights')


def has_our_backbone(settings: Mapping[str, Any]) -> bool:
    """Whether a run's settings name SwinBackbone."""
    return bool(dicts_of_type(settings.get('model'), 'SwinBackbone'))
