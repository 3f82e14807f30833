"""Which checkpoint a run goes on from, and the plan that the first rank gives to the others."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ... import log
from ...errors import CheckpointError
from ...openmmlab.loaders import load
from ..config.lookup import swin_part
from ..data.annotations import Annotations
from .checkpoints import damage, first_whole
from .differences import compare
from .directory import POINTER, RunDirectory


@dataclass(frozen=True)
class Resumption:
    """A checkpoint to go on from, with what it records of its run."""

    file: str
    meta: dict[str, Any]

    @property
    def fits_images(self) -> bool:
        """False if format 1 or stock began the run, which then goes on reading as it did."""
        return self.meta.get('fits_images', False)


@dataclass(frozen=True)
class Plan:
    """All that a rank needs in order to train."""

    cfg: Config  # as the run saves it
    annotations: Path | None  # the run's folder of what `--data` wrote
    meta: dict[str, Any]  # for each checkpoint to keep
    resumed: str | None = None
    seed: int | None = None  # of the resumed run
    has_new_schedule: bool = False


def make_plan(
    cfg: Config, folder: Path | None, annotations: Annotations | None, resumed: Resumption | None
) -> Plan:
    """Return the plan for a finished config, or refuse a start or a resume that cannot work."""
    fingerprint = annotations.fingerprint if annotations else {}
    if resumed is None:
        start = cfg.get('load_from')
        if start and ':' not in start and not Path(start).expanduser().exists():
            raise CheckpointError(f'the checkpoint {start} does not exist')
        parts = (cfg.model, swin_part(cfg) or {})
        if swin_part(cfg) and not (
            start or any(part.get('init_cfg') or part.get('pretrained') for part in parts)
        ):
            log.info('Starting from random weights')
        return Plan(cfg, folder, dict(data_fingerprint=fingerprint, fits_images=True))
    has_new_schedule = compare(cfg, fingerprint, resumed.meta, resumed.file)
    fingerprint = fingerprint or resumed.meta.get('data_fingerprint') or {}
    kept = dict(data_fingerprint=fingerprint, fits_images=resumed.fits_images)
    return Plan(cfg, folder, kept, resumed.file, resumed.meta.get('seed'), has_new_schedule)


def find_resumption(
    run: RunDirectory, cfg: Config, request: str | None, is_restart: bool
) -> Resumption | None:
    """Return what to go on from. `request` is `--resume`'s value: 'auto', a file or a run."""
    if (file := _choose_file(run, cfg, request, is_restart)) is None:
        return None
    content = load(file)
    if not (isinstance(content, dict) and {'meta', 'message_hub', 'optimizer'} <= content.keys()):
        raise CheckpointError(
            f'{file} has no optimizer state, so it cannot be resumed. '
            'To start from its weights, give it as --weights'
        )
    return Resumption(file, content['meta'])


def _choose_file(
    run: RunDirectory, cfg: Config, request: str | None, is_restart: bool
) -> str | None:
    if request is None and cfg.get('resume'):
        request = cfg.get('load_from') or 'auto'
    started = run.path / '.started'  # tells this job's checkpoints from those of an earlier one
    if not is_restart and 'TORCHELASTIC_RESTART_COUNT' in os.environ:
        run.path.mkdir(parents=True, exist_ok=True)
        started.touch()
    elif is_restart and started.exists() and (latest := _latest(run)):
        if '://' in latest or os.path.getmtime(latest) >= started.stat().st_mtime:
            return latest

    if request == 'auto':
        source = RunDirectory.of_config(cfg.filename)  # elsewhere under a new --work-dir
        if (request := _latest(run) or (_latest(source) if source else None)) is None:
            start = cfg.get('load_from') or 'the beginning'
            log.info(f'Nothing to resume in {run.path}: starting from {start}')
        return request
    if request is None or '://' in request:
        return request
    if (path := Path(request).expanduser()).is_dir():
        if (latest := _latest(RunDirectory(path))) is None:
            raise CheckpointError(f'the folder {request} has no checkpoint to resume')
        return latest
    if fault := damage(path):
        raise CheckpointError(f"{fault}. Without a file, --resume takes the run's latest whole one")
    return str(path)


def _latest(run: RunDirectory) -> str | None:
    if '://' in run.pointer:
        return run.pointer
    found = first_whole(run.checkpoints())
    if found is None and run.pointer:
        raise CheckpointError(f'{run.path / POINTER} names {run.pointer!r}, which does not exist')
    return str(found) if found else None
