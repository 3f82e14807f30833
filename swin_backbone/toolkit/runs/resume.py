"""Finding the checkpoint that a run is resumed from."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from mmengine.config import Config

from ... import log
from ...errors import CheckpointError
from ...openmmlab.loaders import load
from .checkpoints import find_damage, first_undamaged
from .directory import POINTER, RunDirectory
from .opening import load_config
from .record import CheckpointRecord

_STARTED = '.started'  # its time tells this job's checkpoints from those of an earlier job


@dataclass(frozen=True)
class Resumption:
    """A checkpoint to resume from, with what it records of its run."""

    file: str
    record: CheckpointRecord

    def saved_config(self, name: str) -> Config | None:
        """Return the saved config beside the file, if it was made from a config of this name."""
        saved = RunDirectory(Path(self.file).parent).config
        if saved is None or saved.stem.rstrip('-0123456789') != name:  # it may be NAME-2.py
            return None
        return load_config(saved)


def find_resumption(
    run: RunDirectory, cfg: Config, flag: str | None, is_restart: bool
) -> Resumption | None:
    """Return what to resume from, or None for a new run.

    Args:
        flag: The value of `--resume`: 'auto', a checkpoint or a run's directory.
        is_restart: Whether torchrun has started the job again, after a rank died.
    """
    file = _this_jobs_latest(run, is_restart) or _requested_file(run, cfg, flag)
    if file is None:
        return None
    content = load(file)
    if not (isinstance(content, dict) and {'meta', 'message_hub', 'optimizer'} <= content.keys()):
        raise CheckpointError(
            f'{file} has no optimizer state, so it cannot be resumed. '
            'To start from its weights, give it as --weights'
        )
    return Resumption(file, CheckpointRecord.of(content))


def _this_jobs_latest(run: RunDirectory, is_restart: bool) -> str | None:
    """At a restart, return the job's own latest checkpoint. At its first start, mark the time."""
    started = run.path / _STARTED
    if not is_restart:
        if 'TORCHELASTIC_RESTART_COUNT' in os.environ:
            run.path.mkdir(parents=True, exist_ok=True)
            started.touch()
        return None
    latest = _latest(run) if started.exists() else None
    if latest and ('://' in latest or os.path.getmtime(latest) >= started.stat().st_mtime):
        return latest
    return None


def _requested_file(run: RunDirectory, cfg: Config, flag: str | None) -> str | None:
    if flag is None and cfg.get('resume'):
        flag = cfg.get('load_from') or 'auto'
    if flag is None or '://' in flag:
        return flag
    if flag == 'auto':
        source = RunDirectory.of_config(cfg.filename)  # elsewhere, under a new --work-dir
        latest = _latest(run) or (_latest(source) if source else None)
        if latest is None:
            start = cfg.get('load_from') or 'the beginning'
            log.info(f'Nothing to resume in {run.path}: starting from {start}')
        return latest

    path = Path(flag).expanduser()
    if path.is_dir():
        latest = _latest(RunDirectory(path))
        if latest is None:
            raise CheckpointError(f'the folder {flag} has no checkpoint to resume')
        return latest
    damage = find_damage(path)
    if damage:
        raise CheckpointError(
            f"{damage}. Without a file, --resume takes the run's latest whole one"
        )
    return str(path)


def _latest(run: RunDirectory) -> str | None:
    if '://' in run.pointer:
        return run.pointer
    file = first_undamaged(run.checkpoints())
    if file is None and run.pointer:
        raise CheckpointError(f'{run.path / POINTER} names {run.pointer!r}, which does not exist')
    return str(file) if file else None
