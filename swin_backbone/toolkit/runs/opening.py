"""Opening what the user names: a config, a run's directory or a checkpoint. Nothing is written."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...errors import CheckpointError, UsageError
from ...openmmlab.loaders import load
from ..config.load import read_config, reopen
from ..config.lookup import dicts_in, type_name
from ..config.overrides import apply_overrides
from ..config.paths import move_paths
from ..config.text import from_text
from ..config.weights import Weights
from .checkpoints import damage, first_whole
from .directory import RunDirectory


def load_config(
    source: str | Path, options: Mapping[str, Any] | None = None, training: bool = True
) -> Config:
    """Return the config of a file or of a run's directory, with `--cfg-options` applied."""
    path = Path(source).expanduser()
    if path.is_dir():
        if (saved := RunDirectory(path).config) is None:
            raise UsageError(f'the folder {source} holds no run: training saved no config in it')
        path = path / saved.name
    run = RunDirectory.of_config(path)
    cfg = read_config(path, is_saved=run is not None)
    if run:  # which may have been moved
        if (then := run.annotations_as_saved(cfg)) and (now := run.annotations):
            move_paths(cfg, then, now)
        reopen(cfg, run.path if run.is_named_by(cfg.get('work_dir')) else None)
    apply_overrides(cfg, options or {}, training)
    return cfg


def config_to_resume(checkpoint: str, recipe: Config) -> Config | None:
    """Return the saved config beside a checkpoint, if it was made from this recipe."""
    saved = RunDirectory(Path(checkpoint).parent).config
    is_same = saved and saved.stem.rstrip('-0123456789') == Path(recipe.filename).stem
    return load_config(saved) if saved and is_same else None


def open_weights(source: str) -> Weights:
    """Read `--weights`: a run's directory, or whatever `init_cfg` takes."""
    path = Path(source).expanduser()
    if saved := RunDirectory(path).config if path.is_dir() else None:
        path = Path(_best_or_last(saved))
    location = str(path.absolute()) if path.exists() else source
    return Weights(location, load(location), is_from_directory=bool(saved))


def open_trained(
    source: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str] | None = None,
    options: Mapping[str, Any] | None = None,
) -> tuple[Config, str]:
    """Return the config and the checkpoint of a run's directory, a file in one, or a config."""
    path = Path(source).expanduser()
    if not path.exists():
        raise UsageError(f'the run or config {source} does not exist')
    if path.suffix in ('.pth', '.pt'):
        if checkpoint is not None or RunDirectory(path.parent).config is None:
            raise UsageError(
                f"{source} is a checkpoint. Give its config first, or a run's directory"
            )
        path, checkpoint = path.parent, path
    cfg = load_config(path, options, training=False)
    if checkpoint is None:
        return cfg, str(_best_or_last(cfg.filename))

    location = os.path.expanduser(checkpoint)
    if path.is_dir() and not os.path.exists(location) and (path / location).is_file():
        location = str(path / location)
    if ':' not in location and not os.path.exists(location):
        raise CheckpointError(f'the checkpoint {location} does not exist')
    if fault := damage(location):
        raise CheckpointError(fault)
    if os.path.isfile(location):
        _require_same_scaling(cfg, location)
    return cfg, location


def _require_same_scaling(cfg: Config, file: str) -> None:
    """Refuse a config that lacks the scaling of images which training added to its own copy."""
    meta = content.get('meta') if isinstance(content := load(file), dict) else None
    saved = from_text(meta.get('cfg') or '') if isinstance(meta, dict) else None
    then, now = (
        [step for step in dicts_in(settings) if type_name(step) == 'ScaleBands']
        for settings in (saved, cfg.to_dict())
    )
    if then and not now:
        raise CheckpointError(
            f'{file} was trained on images that were scaled, and {cfg.filename} does not scale '
            "them. Give the run's directory, or the config that training saved there"
        )


def _best_or_last(config: str | Path) -> Path | str:
    run = RunDirectory.of_config(config)
    if run is None:
        raise UsageError(f"give a checkpoint after the config {config}, or a run's directory")
    found = first_whole(filter(None, [run.best, *run.checkpoints()]))
    if found is None and '://' not in run.pointer:
        raise CheckpointError(f'the run in {run.path} has no checkpoint yet')
    return found or run.pointer
