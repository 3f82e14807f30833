"""Stopping at SIGTERM or Ctrl-C: every rank finishes the optimizer's step, and the first saves."""

from __future__ import annotations

import os
import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import EMAHook, Hook
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner

from ... import log
from ...files import replacing_text
from ..runs.directory import POINTER, STOPPED
from ..wording import shell_path
from . import children
from .resuming import optim_wrappers


class StopHook(Hook):
    """Saves `stopped.pth` at a signal, and exits with 128 plus its number, as a shell would."""

    def __init__(self) -> None:
        self.received, self.received_at = 0, 0.0
        self.saved_step: int | None = None
        self.handlers: dict[int, Any] = {}

    def before_train(self, runner: Runner) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (*children.KEYBOARD_SIGNALS, signal.SIGTERM):
                if signal.getsignal(number) != signal.SIG_IGN:  # as in a shell's background job
                    self.handlers[number] = signal.signal(number, self._receive)
            children.shield_forks(True)

    def close(self) -> None:
        children.shield_forks(False)
        while self.handlers:
            signal.signal(*self.handlers.popitem())

    def _receive(self, number: int, frame: Any) -> None:
        # A launcher often passes on a signal that has arrived directly too.
        if not self.received:
            self.received, self.received_at = number, time.monotonic()
        elif number != signal.SIGTERM and time.monotonic() > self.received_at + 1:
            raise KeyboardInterrupt

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self._stop_if_asked(runner, runner.iter + 1)

    def after_val_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        """Saves at once: validation can outlast a launcher's patience, and ranks cannot confer."""
        has_swapped_weights = any(isinstance(hook, EMAHook) for hook in runner.hooks)
        if self.received and _has_stepped(runner) and not has_swapped_weights:
            if not runner.distributed:
                self._stop_if_asked(runner, runner.iter)
            self._save(runner, runner.iter)

    def after_val(self, runner: Runner) -> None:
        if runner.iter < runner.max_iters:
            self._stop_if_asked(runner, runner.iter)

    def _stop_if_asked(self, runner: Runner, step: int) -> None:
        if not _has_stepped(runner):
            return
        signal_number = torch.tensor(self.received)
        dist.all_reduce(signal_number, 'max')
        if not signal_number:
            return
        self._save(runner, step)
        log.info(
            f'Stopped after step {step} of {runner.max_iters}, and saved '
            f'{STOPPED}. To resume, repeat the command with --resume, or run:\n'
            f'  swin-backbone train {shell_path(runner.work_dir)} --resume'
        )
        dist.barrier()  # a launcher kills the others as soon as one rank has left
        raise SystemExit(128 + int(signal_number))

    def _save(self, runner: Runner, step: int) -> None:
        if dist.is_main_process() and step != self.saved_step:
            self.saved_step = step
            meta = dict(epoch=runner.epoch, iter=step)
            runner.save_checkpoint(runner.work_dir, STOPPED, meta=meta)
            with replacing_text(Path(runner.work_dir, POINTER)) as pointer:
                pointer.write(os.path.join(runner.work_dir, STOPPED))


def _has_stepped(runner: Runner) -> bool:
    """False while gradients accumulate. A checkpoint does not hold those."""
    wrappers = optim_wrappers(runner).values()  # DeepSpeed's is of another kind
    return all(one.should_update() for one in wrappers if isinstance(one, OptimWrapper))
