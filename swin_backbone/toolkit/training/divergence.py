"""Stopping a run that has diverged, before it replaces a good checkpoint."""

from __future__ import annotations

import math
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import nn

from ...errors import UsageError

_ADVICE = 'Lower the learning rate, set clip_grad, or give --no-amp if the run is in fp16'
# Steps in a row without a finite loss. fp16 may overflow on a batch or two, and recover.
_STEPS_TO_STOP, _STEPS_TO_REFUSE_A_CHECKPOINT = 20, 3


class FiniteLossHook(Hook):
    """Watches the loss. With loss scaling, bad steps are skipped and the weights show nothing."""

    def __init__(self) -> None:
        self.bad_steps = 0

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        losses = runner.message_hub.log_scalars.get('train/loss')  # already off the GPU
        if losses and not math.isfinite(losses.current()):
            self.bad_steps += 1
        else:
            self.bad_steps = 0
        self._stop_after(_STEPS_TO_STOP)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._stop_after(_STEPS_TO_REFUSE_A_CHECKPOINT)

    def _stop_after(self, steps: int) -> None:
        if self.bad_steps >= steps:
            raise UsageError(
                f'training has diverged: the loss has been NaN or infinite for {self.bad_steps} '
                f'steps. {_ADVICE}'
            )


def require_finite_weights(model: nn.Module, filename: str) -> None:
    """Refuse to write a checkpoint with a NaN in its weights or its batch norms' statistics."""
    statistics = (x for name, x in model.named_buffers() if '.running_' in name)
    if not all(x.isfinite().all() for x in (*model.parameters(), *statistics)):
        raise UsageError(
            f'training has diverged: some weights are NaN or infinite, so {filename} is not '
            f'written. {_ADVICE}'
        )
