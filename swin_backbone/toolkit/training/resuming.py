"""What a resumed run needs beyond mmengine's own resume."""

from __future__ import annotations

from typing import Any

from mmengine.hooks import Hook
from mmengine.optim import OptimWrapper, OptimWrapperDict
from mmengine.runner import Runner

from ... import log
from ...errors import CheckpointError
from ..runs.checkpoints import require_whole_model


class ResumeHook(Hook):
    """Checks that the checkpoint fits, moves to a changed schedule, and makes up a validation."""

    def __init__(self, file: str, has_new_schedule: bool) -> None:
        self.file, self.has_new_schedule = file, has_new_schedule
        self.first_rates: list[dict[str, Any]] = []

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        require_whole_model(runner.model, checkpoint, self.file)
        saved = checkpoint['optimizer']
        for name, wrapper in optim_wrappers(runner).items():
            pair = (saved.get(name, saved).get('param_groups', ()), wrapper.optimizer.param_groups)
            then, now = ([len(group['params']) for group in groups] for groups in pair)
            if then != now:
                raise CheckpointError(
                    f'{self.file} cannot be resumed: its optimizer has other parameter groups. '
                    'SwinBackbone leaves frozen stages (frozen_stages) and unused ones '
                    '(out_indices) out of the optimizer, where stock keeps them. Resume with the '
                    'backbone and paramwise_cfg that began the run, or give the file as --weights'
                )
        if self.has_new_schedule:
            if any(getattr(one, 'need_val_args', False) for one in _schedulers(runner)):
                log.warning('A schedule that follows the scores cannot change, and stays as saved')
                return
            checkpoint.pop('param_schedulers', None)
            self.first_rates = [dict(group) for group in _groups(runner)]

    def before_train(self, runner: Runner) -> None:
        log.info(f'Going on after step {runner.iter}, from {self.file}')
        if self.first_rates:
            self._replay_schedule(runner)
        if _missed_validation(runner):
            runner.val_loop.run()

    def _replay_schedule(self, runner: Runner) -> None:
        """Step to where the new schedule would be, had the run used it from the start."""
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


def _missed_validation(runner: Runner) -> bool:
    """True if one was due at this step: the checkpoint is written before it."""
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


def optim_wrappers(runner: Runner) -> dict[str, OptimWrapper]:
    """Return each optimizer by its name, which is empty if there is only one."""
    built = runner.optim_wrapper
    return dict(built.items()) if isinstance(built, OptimWrapperDict) else {'': built}


def _groups(runner: Runner) -> list[dict[str, Any]]:
    return [group for wrapper in optim_wrappers(runner).values() for group in wrapper.param_groups]


def _schedulers(runner: Runner) -> list[Any]:
    built = runner.param_schedulers or []
    return sum(built.values(), []) if isinstance(built, dict) else built
