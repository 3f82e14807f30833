"""Opening what the user names: a config, a run's directory or a checkpoint. Nothing is written."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...errors import CheckpointError, UsageError
from ...openmmlab.loaders import load
from ..config.load import read_config
from ..config.lookup import dicts_of_type
from ..config.overrides import apply_overrides
from ..config.paths import move_paths
from ..config.weights import Weights
from .checkpoints import find_damage, first_undamaged
from .directory import RunDirectory
from .record import CheckpointRecord


def load_config(
    source: str | Path, options: Mapping[str, Any] | None = None, training: bool = True
) -> Config:
    """Return the config of a file or of a run's directory, with `--cfg-options` applied."""
    path = Path(source).expanduser()
    if path.is_dir():
        saved = RunDirectory(path).config
        if saved is None:
            raise UsageError(f'the folder {source} holds no run: training saved no config in it')
        path = path / saved.name
    run = RunDirectory.of_config(path)
    cfg = read_config(path, is_saved=run is not None)
    if run:
        _reopen(cfg, run)
    apply_overrides(cfg, options or {}, training)
    return cfg


def open_weights(source: str) -> Weights:
    """Read `--weights`: a run's directory, or whatever `init_cfg` takes."""
    path = Path(source).expanduser()
    saved_config = RunDirectory(path).config if path.is_dir() else None
    if saved_config:
        path = Path(_best_or_last(saved_config))
    location = str(path.absolute()) if path.exists() else source
    return Weights(location, load(location), is_from_run_directory=saved_config is not None)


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
    damage = find_damage(location)
    if damage:
        raise CheckpointError(damage)
    if os.path.isfile(location):
        _require_same_scaling(cfg, location)
    return cfg, location


def _reopen(cfg: Config, run: RunDirectory) -> None:
    """Make a saved config fit for another start, where its run is now."""
    old_annotations, annotations = run.annotations_as_saved(cfg), run.annotations
    if old_annotations and annotations:
        move_paths(cfg, old_annotations, annotations)
    if run.was_saved_with(cfg.get('work_dir')):
        cfg.work_dir = str(run.path)
    if cfg.get('resume'):  # format version 1 saved the file that it had last resumed from
        cfg.load_from = None


def _require_same_scaling(cfg: Config, file: str) -> None:
    """Refuse a config that lacks the scaling of images which training added to its own copy."""
    was_scaled = dicts_of_type(CheckpointRecord.read(file).settings, 'ScaleBands')
    if was_scaled and not dicts_of_type(cfg, 'ScaleBands'):
        raise CheckpointError(
            f'{file} was trained on images that were scaled, and {cfg.filename} does not scale '
            "them. Give the run's directory, or the config that training saved there"
        )


def _best_or_last(config: str | Path) -> Path | str:
    run = RunDirectory.of_config(config)
    if run is None:
        raise UsageError(f"give a checkpoint after the config {config}, or a run's directory")
    file = first_undamaged(filter(None, [run.best, *run.checkpoints()]))
    if file is None and '://' not in run.pointer:
        raise CheckpointError(f'the run in {run.path} has no checkpoint yet')
    return file or run.pointer
