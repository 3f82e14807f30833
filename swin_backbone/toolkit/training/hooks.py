"""Small hooks that prepare the model: its kernels, determinism, and batch norm's statistics."""

from __future__ import annotations

import os

import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import nn

from ..acceleration import accelerate_model


class AccelerateHook(Hook):
    """Accelerates the model. The saved config and the checkpoints stay as they are."""

    def before_run(self, runner: Runner) -> None:
        accelerate_model(runner.model, runner.cfg)


class DeterminismHook(Hook):
    """Lets a deterministic run use an operator that has no deterministic version, with a warning.

    On a GPU, torch has none for parts of DINO, Mask2Former and UPerNet, and would raise an error.
    """

    def before_run(self, runner: Runner) -> None:
        if not torch.are_deterministic_algorithms_enabled():
            return
        torch.use_deterministic_algorithms(True, warn_only=True)
        os.environ.setdefault('CUBLAS_WORKSPACE_CONFIG', ':4096:8')  # makes cuBLAS deterministic
        if hasattr(torch.utils, 'deterministic'):  # since 2.2, torch fills every new tensor
            torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


class SameStatisticsHook(Hook):
    """Gives all ranks the batch norm statistics that get saved. A CPU has no SyncBN."""

    def before_val(self, runner: Runner) -> None:
        for norm in _batch_norms(runner.model):
            for buffer in norm.buffers():
                broadcast(buffer)

    after_train = before_val


class FrozenStatisticsHook(Hook):
    """At a learning rate of 0, freezes batch norm, which learns without the optimizer."""

    def before_train(self, runner: Runner) -> None:
        if lr_is_zero(runner):
            for norm in _batch_norms(runner.model):
                norm.momentum = 0.0  # type: ignore[assignment]


def lr_is_zero(runner: Runner) -> bool:
    return runner.cfg.optim_wrapper.get('optimizer', {}).get('lr') == 0


def _batch_norms(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if hasattr(module, 'running_mean')]
