"""A progress bar on a terminal, and an occasional line where the output goes to a file."""

from __future__ import annotations

import time
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from tqdm import tqdm

from ... import log

_SECONDS_BETWEEN_LINES = 60
_STEPS_IN_MEAN = 50


class ProgressHook(Hook):
    """Shows the progress of training, validation and test. Close it afterwards."""

    def __init__(self) -> None:
        self.bars: dict[str, tqdm] = {}

    def before_train(self, runner: Runner) -> None:
        self._open('Training', runner.max_iters, 'step', initial=runner.iter)
        self.first_step, self.start_time = runner.iter, time.monotonic()
        self.last_line_time = self.start_time

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        losses = runner.message_hub.log_scalars.get('train/loss')
        loss = f'loss {losses.mean(_STEPS_IN_MEAN):.3f}' if losses else 'no total loss'
        bar, step, steps = self.bars['Training'], runner.iter + 1, runner.max_iters
        bar.set_postfix_str(loss, refresh=False)
        bar.update()
        now = time.monotonic()
        ends_a_tenth = 10 * step // steps > 10 * (step - 1) // steps
        if bar.disable and (ends_a_tenth or now - self.last_line_time > _SECONDS_BETWEEN_LINES):
            self.last_line_time = now
            left = (now - self.start_time) / (step - self.first_step) * (steps - step)
            log.info(f'Step {step} of {steps}: {loss}, {tqdm.format_interval(left)} left')

    def before_val(self, runner: Runner) -> None:
        self._open('Evaluating', len(runner.val_dataloader), 'batch', leave=False)

    def before_test(self, runner: Runner) -> None:
        self._open('Evaluating', len(runner.test_dataloader), 'batch', leave=False)

    def after_val_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self.bars['Evaluating'].update()

    after_test_iter = after_val_iter

    def after_val(self, runner: Runner) -> None:
        self.bars.pop('Evaluating').close()

    after_test = after_val

    def after_train(self, runner: Runner) -> None:
        self.close()

    def close(self) -> None:
        while self.bars:
            self.bars.popitem()[1].close()

    def _open(self, name: str, total: int, unit: str, **options: Any) -> None:
        hidden = None if is_main_process() else True  # None: unless stderr is a terminal
        self.bars[name] = tqdm(
            desc=name, total=total, unit=unit, disable=hidden, dynamic_ncols=True, **options
        )
