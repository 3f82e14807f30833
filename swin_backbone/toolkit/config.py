"""Reading a config file as the command line amends it."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..errors import UsageError, require
from ..openmmlab import SwinBackbone
from .config_tree import dicts_in, is_segmenter, swin_arguments


def load_config(file: str, options: dict[str, Any] | None = None) -> Config:
    if not Path(file).is_file():
        raise UsageError(f'the config {file} does not exist')
    try:
        cfg = Config.fromfile(file)
    except (ImportError, AssertionError) as error:  # how mmengine finds `mmdet::` wanting
        raise UsageError(
            f'the config {file} needs a package that is missing ({error}). '
            'For mmdet, mmseg or pkg_resources, run: swin-backbone setup'
        ) from error
    except Exception as error:  # a config is a program, and can raise anything
        raise UsageError(f'the config {file} cannot be read: {error!r}') from error
    if 'model' not in cfg:
        raise UsageError(f'the config {file} defines no model')

    options = options or {}
    if 'data_root' in options and cfg.get('data_root'):
        _move_data(cfg, cfg.data_root, str(options['data_root']))
    try:
        cfg.merge_from_dict(options)
    except (TypeError, KeyError) as error:
        raise UsageError(f'--cfg-options does not fit {file}: {error}') from error
    return cfg


def build_backbone(cfg: Config, **overrides: Any) -> SwinBackbone:
    try:
        return SwinBackbone(**{**swin_arguments(cfg), **overrides})
    except (TypeError, ValueError) as error:
        raise UsageError(f'the backbone of {cfg.filename} cannot be built: {error}') from error


def shipped_configs() -> Path:
    return Path(importlib.import_module('swin_backbone.configs').__path__[0])


def require_toolbox(cfg: Config) -> None:
    """Import it now, since mmengine would report a failure as an unknown type."""
    toolbox = 'mmseg' if is_segmenter(cfg) else cfg.get('default_scope')
    if toolbox in ('mmdet', 'mmseg'):
        require(f'{toolbox}.models', f'The config {cfg.filename}')


def _move_data(cfg: Config, old: str, new: str) -> None:
    """A config copies `data_root` around as it is read, so setting it later would do nothing."""
    old = os.path.join(old, '')
    for part in dicts_in([cfg[key] for key in cfg if key.endswith(('_dataloader', '_evaluator'))]):
        for key, value in part.items():
            if isinstance(value, str) and os.path.join(value, '').startswith(old):
                part[key] = os.path.join(new, value[len(old) :])
