"""Reading a config file, and importing what its types need."""

from __future__ import annotations

import importlib
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.utils import get_object_from_string, import_modules_from_strings

from ...errors import UsageError, require
from ...openmmlab import SwinBackbone, internals
from .lookup import dicts_in, is_segmenter, swin_arguments
from .text import from_text


def read_config(path: Path, is_saved: bool = False) -> Config:
    """Return a file's config. One that training saved is parsed, and not run, if it can be."""
    if not path.is_file():
        raise UsageError(f'the config {path} does not exist')
    try:
        cfg = _read_file(path, is_saved)
        for part in dicts_in(list(cfg.values())):
            if 'type' in part:
                part['type'] = _findable(part['type'])
    except (ImportError, AssertionError) as error:  # mmengine's errors for a missing `mmdet::`
        raise UsageError(
            f'the config {path} needs a package that is missing ({error}). '
            'For mmdet, mmseg or pkg_resources, run: swin-backbone setup'
        ) from error
    except Exception as error:  # a config is a program, and can raise anything
        raise UsageError(f'the config {path} cannot be read: {error!r}') from error
    if 'model' not in cfg:
        raise UsageError(f'the config {path} defines no model')
    return cfg


def _read_file(path: Path, is_saved: bool) -> Config:
    text = path.read_text('utf-8-sig') if is_saved else ''
    settings = from_text(text) if is_saved else None
    if settings is None:
        internals.find_forks_of_mmseg()
        return Config.fromfile(str(path))
    # mmengine's own reader would take a class's name with {{ }} in it for a template.
    import_modules_from_strings(**settings.get('custom_imports') or dict(imports=None))
    return Config(settings, cfg_text=text, filename=str(path))


def _findable(kind: Any) -> Any:
    """Return a `type` in a form that mmengine finds, also once it has been saved as text.

    It does not find 'mmdet.models.losses.smooth_l1_loss.L1Loss', since a function in
    `mmdet.models.losses` has that module's name.
    """
    dotted = f'{kind.__module__}.{kind.__qualname__}' if isinstance(kind, type) else kind
    if not isinstance(dotted, str) or dotted.count('.') < 2:
        return kind
    module, _, name = dotted.rpartition('.')
    package = module.rpartition('.')[0]
    with suppress(ImportError, AttributeError):  # building the part will name it
        if get_object_from_string(dotted) is None:
            imported = getattr(importlib.import_module(module), name)
            is_exported = getattr(sys.modules[package], name, None) is imported
            return f'{package}.{name}' if is_exported else imported
    return kind


def shipped_configs() -> Path:
    """Return the folder of the configs that come with the package."""
    return Path(importlib.import_module('swin_backbone.configs').__path__[0])


def build_backbone(cfg: Config, **overrides: Any) -> SwinBackbone:
    """Return the config's Swin alone, without its initial weights."""
    try:
        return SwinBackbone(**{**swin_arguments(cfg), **overrides})
    except (TypeError, ValueError) as error:
        raise UsageError(f'the backbone of {cfg.filename} cannot be built: {error}') from error


def require_toolbox(cfg: Config) -> None:
    """Import mmdet or mmseg now, since mmengine would report a failure as an unknown type."""
    toolbox = 'mmseg' if is_segmenter(cfg) else cfg.get('default_scope')
    if toolbox in ('mmdet', 'mmseg'):
        require(f'{toolbox}.models', f'The config {cfg.filename}')


def scope_of(cfg: Config) -> AbstractContextManager:
    """Return a context in which the config's types are found, whatever the process's own scope."""
    require_toolbox(cfg)
    scope = cfg.get('default_scope') or ('mmseg' if is_segmenter(cfg) else 'mmdet')
    return DefaultScope.overwrite_default_scope(scope)
