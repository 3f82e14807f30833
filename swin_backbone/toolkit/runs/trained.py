"""The config and the checkpoint of a trained model, from whatever the user names. Read-only."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...checkpoint import load
from ...errors import CheckpointError, UsageError
from ..config import load_config
from ..config_tree import dicts_in, type_name
from .config_text import from_text
from .directory import RunDirectory
from .weights import damage, first_whole


def open_trained(
    source: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str] | None = None,
    options: dict[str, Any] | None = None,
) -> tuple[Config, str]:
    """`source` is a run's directory, a checkpoint in one, or a config."""
    path = Path(source).expanduser()
    if not path.exists():
        raise UsageError(f'the run or config {source} does not exist')
    if path.suffix in ('.pth', '.pt'):
        if checkpoint is not None or RunDirectory(path.parent).config is None:
            raise UsageError(
                f"{source} is a checkpoint. Give its config first, or a run's directory"
            )
        path, checkpoint = path.parent, path
    cfg = load_config(str(path), options)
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
    """Training adds that step to the config, so the one that it started from would misread."""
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


def _best_or_last(config: str) -> Path | str:
    run = RunDirectory.of_config(config)
    if run is None:
        raise UsageError(f"give a checkpoint after the config {config}, or a run's directory")
    found = first_whole(filter(None, [run.best, *run.checkpoints()]))
    if found is None and '://' not in run.pointer:
        raise CheckpointError(f'the run in {run.path} has no checkpoint yet')
    return found or run.pointer
