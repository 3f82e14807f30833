"""What a resumed run needs beyond mmengine's own resume."""

from __future__ import annotations

from typing import Any

from mmengine.hooks import Hook
from mmengine.optim import OptimWrapper, OptimWrapperDict
from mmengine.runner import Runner

from ... import log
from ...errors import CheckpointError
from ..runs.checkpoints import require_whole_model
from .validation import validation_history


class ResumeHook(Hook):
    """Checks the checkpoint, follows a new schedule, and runs a validation that a stop skipped."""

    def __init__(self, file: str, has_new_schedule: bool) -> None:
        self.file, self.has_new_schedule = file, has_new_schedule
        self.initial_groups: list[dict[str, Any]] = []

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        require_whole_model(runner.model, checkpoint, self.file)
        saved = checkpoint['optimizer']
        for name, wrapper in optim_wrappers(runner).items():
            saved_groups = saved.get(name, saved).get('param_groups', ())
            if _sizes(saved_groups) != _sizes(wrapper.optimizer.param_groups):
                raise CheckpointError(
                    f'{self.file} cannot be resumed: its optimizer has other parameter groups. '
                    'SwinBackbone leaves frozen stages (frozen_stages) and unused ones '
                    '(out_indices) out of the optimizer, where SwinTransformer keeps them. Resume '
                    'with the backbone and paramwise_cfg that began the run, or give the file as '
                    '--weights'
                )
        if self.has_new_schedule:
            if any(getattr(one, 'need_val_args', False) for one in _schedulers(runner)):
                log.warning('A schedule that follows the metrics cannot change, and stays as saved')
                return
            checkpoint.pop('param_schedulers', None)
            self.initial_groups = [dict(group) for group in _groups(runner)]

    def before_train(self, runner: Runner) -> None:
        log.info(f'Resuming after step {runner.iter}, from {self.file}')
        if self.initial_groups:
            self._replay_schedule(runner)
        if _missed_validation(runner):
            runner.val_loop.run()

    def _replay_schedule(self, runner: Runner) -> None:
        """Step to where the new schedule would be, had the run used it from the start."""
        for group, initial in zip(_groups(runner), self.initial_groups):
            group.update({key: value for key, value in initial.items() if key != 'params'})
        by_step = [one for one in _schedulers(runner) if not one.by_epoch]
        by_epoch = [one for one in _schedulers(runner) if one.by_epoch]
        epoch = 0
        for step in range(1, runner.iter + 1):
            for scheduler in by_step:
                scheduler.step()
            if epoch < runner.epoch and (epoch + 1) * len(runner.train_dataloader) <= step:
                epoch += 1
                for scheduler in by_epoch:
                    scheduler.step()


def _missed_validation(runner: Runner) -> bool:
    """Whether one was due at this step: the checkpoint is written before it."""
    loop, history = runner.train_loop, validation_history(runner)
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


def _sizes(groups: list[dict[str, Any]]) -> list[int]:
    return [len(group['params']) for group in groups]


def _schedulers(runner: Runner) -> list[Any]:
    built = runner.param_schedulers or []
    return sum(built.values(), []) if isinstance(built, dict) else built
