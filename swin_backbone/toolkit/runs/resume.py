"""Which checkpoint a run goes on from, and what the Runner must do beyond mmengine's resume."""

from __future__ import annotations

import copy
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.optim import OptimWrapperDict

from ... import log
from ...errors import CheckpointError
from ...openmmlab.loaders import load
from ..config_tree import swin_part
from .directory import POINTER, RunDirectory
from .weights import damage, first_whole, require_whole_model


@dataclass(frozen=True)
class Resumption:
    file: str
    seed: int | None
    has_new_schedule: bool

    def applied_to(self, cfg: Config) -> Config:
        cfg = copy.deepcopy(cfg)
        cfg.load_from = self.file
        # The Runner restores the seed too, but only after it has made the sampler.
        cfg.merge_from_dict({'randomness.seed': self.seed})
        for name in ('init_cfg', 'pretrained'):  # the first weights may be gone by now
            (swin_part(cfg) or {}).pop(name, None)
        return cfg


def choose_checkpoint(
    run: RunDirectory, cfg: Config, request: str | None, is_restart: bool
) -> str | None:
    """`request` is `--resume`'s value: 'auto', a file, a run's directory, or None."""
    if request is None and cfg.get('resume'):
        request = cfg.get('load_from') or 'auto'
    started = run.path / '.started'  # tells this job's checkpoints from those of an earlier one
    if not is_restart and 'TORCHELASTIC_RESTART_COUNT' in os.environ:
        started.touch()
    elif is_restart and started.exists() and (latest := _latest(run)):
        if '://' in latest or os.path.getmtime(latest) >= started.stat().st_mtime:
            return latest

    if request == 'auto':
        if (request := _latest(run)) is None:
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


def read_meta(file: str) -> dict[str, Any]:
    content = load(file)
    if not (isinstance(content, dict) and {'meta', 'message_hub', 'optimizer'} <= content.keys()):
        raise CheckpointError(
            f'{file} has no optimizer state, so it cannot be resumed. '
            'To start from its weights, give it as --weights'
        )
    return content['meta']


class ResumeHook(Hook):
    def __init__(self, resumption: Resumption) -> None:
        self.resumption = resumption
        self.first_rates: list[dict[str, Any]] = []

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        file = self.resumption.file
        require_whole_model(getattr(runner.model, 'module', runner.model), checkpoint, file)
        saved = checkpoint['optimizer']
        for name, wrapper in _wrappers(runner).items():
            pair = (saved.get(name, saved).get('param_groups', ()), wrapper.optimizer.param_groups)
            then, now = ([len(group['params']) for group in groups] for groups in pair)
            if then != now:
                raise CheckpointError(
                    f"{file} cannot be resumed: its optimizer's groups differ from this run's. "
                    'SwinBackbone leaves frozen stages (frozen_stages) and unused ones '
                    '(out_indices) out of the optimizer, where stock keeps them. Resume with the '
                    'backbone and paramwise_cfg that began the run, or give the file as --weights'
                )
        if self.resumption.has_new_schedule:
            if any(getattr(one, 'need_val_args', False) for one in _schedulers(runner)):
                log.warning('A schedule that follows the scores cannot change, and stays as saved')
                return
            checkpoint.pop('param_schedulers', None)
            self.first_rates = [dict(group) for group in _groups(runner)]

    def before_train(self, runner: Any) -> None:
        log.info(f'Going on after step {runner.iter}, from {self.resumption.file}')
        if self.first_rates:
            self._replay_schedule(runner)
        if _missed_validation(runner):
            runner.val_loop.run()

    def _replay_schedule(self, runner: Any) -> None:
        """To where the new schedule would be, had the run used it from the start."""
        for group, first in zip(_groups(runner), self.first_rates):
            group.update(first, **({'params': group['params']} if 'params' in group else {}))
        schedulers, epoch = _schedulers(runner), 0
        for step in range(1, runner.iter + 1):
            for scheduler in (one for one in schedulers if not one.by_epoch):
                scheduler.step()
            if epoch < runner.epoch and (epoch + 1) * len(runner.train_dataloader) <= step:
                epoch += 1
                for scheduler in (one for one in schedulers if one.by_epoch):
                    scheduler.step()


def _missed_validation(runner: Any) -> bool:
    """A step's checkpoint is written before its validation."""
    loop, history = runner.train_loop, runner.message_hub.get_info('score_history', [])
    if runner.val_loop is None or (history and history[-1][0] == runner.iter):
        return False
    done, length = runner.iter, runner.max_iters
    if 'max_epochs' in runner.cfg.train_cfg:
        done, length = runner.epoch, runner.max_epochs
        if runner.iter != runner.epoch * len(runner.train_dataloader):
            return False
    interval = getattr(loop, 'val_interval', length)
    return done >= getattr(loop, 'val_begin', 1) and (done == length or done % interval == 0)


def _wrappers(runner: Any) -> dict[str, Any]:
    built = runner.optim_wrapper
    return dict(built.items()) if isinstance(built, OptimWrapperDict) else {'': built}


def _groups(runner: Any) -> list[dict[str, Any]]:
    return [group for wrapper in _wrappers(runner).values() for group in wrapper.param_groups]


def _schedulers(runner: Any) -> list[Any]:
    built = runner.param_schedulers or []
    return sum(built.values(), []) if isinstance(built, dict) else built
