"""Reading a config file, or a run's saved config, as the command line amends it."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from ..errors import UsageError, require
from ..openmmlab import SwinBackbone
from .config_tree import dicts_in, is_segmenter, swin_arguments
from .runs.config_text import from_text
from .runs.directory import RunDirectory
from .runs.overrides import note_overrides


def load_config(file: str, options: dict[str, Any] | None = None) -> Config:
    """`file` may also be a run's directory."""
    path = Path(file).expanduser()
    if path.is_dir():
        if (saved := RunDirectory(path).config) is None:
            raise UsageError(f'the folder {file} holds no run: training saved no config in it')
        path = path / saved.name
    if not path.is_file():
        raise UsageError(f'the config {file} does not exist')
    run = RunDirectory.of_config(path)
    try:
        cfg = _read_saved(path, run) if run else Config.fromfile(str(path))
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
    note_overrides(cfg, options)
    if 'data_root' in options and cfg.get('data_root'):
        # A config copies `data_root` around as it is read, so setting it later would do nothing.
        readers = [key for key in cfg if key.endswith(('_dataloader', '_evaluator'))]
        move_paths(cfg, cfg.data_root, str(options['data_root']), readers)
    try:
        cfg.merge_from_dict(options)
    except (TypeError, KeyError, AttributeError) as error:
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


def paths_in(cfg: Config) -> list[str]:
    """Every text in the config that could be a path."""
    values = (value for part in dicts_in(cfg.to_dict()) for value in part.values())
    return [value for value in values if isinstance(value, str) and '\0' not in value]


def move_paths(cfg: Config, old: str | Path, new: str | Path, keys: Any = None) -> None:
    """Every path at or below `old`, in the settings `keys` or in all, now leads to `new`."""
    prefix = os.path.join(old, '')

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            for key, child in list(dict.items(value)):
                value[key] = moved(child)
        elif isinstance(value, (list, tuple)):
            return type(value)(map(moved, value))
        elif isinstance(value, str) and value.startswith(prefix):
            return os.path.join(new, value[len(prefix) :])
        elif isinstance(value, str) and os.path.join(value, '') == prefix:
            return str(new)
        return value

    for key in list(cfg.to_dict()) if keys is None else keys:
        cfg[key] = moved(cfg[key])


def _read_saved(path: Path, run: RunDirectory) -> Config:
    """As data, so that no name in it is taken for a template. A user may have added code since."""
    text = path.read_text('utf-8-sig')
    if (settings := from_text(text)) is None:
        cfg = Config.fromfile(str(path))
    else:
        cfg = Config(settings, cfg_text=text, filename=str(path))
        import_modules_from_strings(**settings.get('custom_imports') or dict(imports=None))
    if (then := run.annotations_as_saved(cfg)) and (now := run.annotations):
        move_paths(cfg, then, now)
    if run.is_named_by(cfg.get('work_dir')):
        cfg.work_dir = str(run.path)
    if cfg.get('resume'):  # release 0.1 saved the file that it had last resumed from
        cfg.load_from = None
    return cfg
