"""Launching the focal loss."""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor

from ..geometry import ceil_div
from ..interface import Saved
from ..steps import FocalLoss
from . import focal_kernel
from .launch import Launcher, small_operand

_BLOCK = 1024


def forward(x: Tensor, step: FocalLoss, dtype: torch.dtype, saves: bool) -> tuple[Tensor, Saved]:
    return _launch(x, step, None), ()


def backward(
    grad: Tensor, x: Tensor, step: FocalLoss, dtype: torch.dtype, saved: Saved, to_input: bool
) -> tuple[Tensor, None]:
    return _launch(x, step, grad.to(x.dtype)), None


def _launch(x: Tensor, step: FocalLoss, grad: Tensor | None) -> Tensor:
    x, launcher = x.contiguous(), _launcher(step.weight is not None, grad is not None)
    grad_step = int(grad is not None and any(grad.stride()))
    if grad is not None and grad_step:
        grad = grad.contiguous()
    weight = x if step.weight is None else small_operand(step.weight)  # else never read
    out = torch.empty_like(x)
    tensors = x, step.target.long().contiguous(), weight, x if grad is None else grad, out
    numbers = float(step.gamma), float(step.alpha), *x.shape, grad_step
    launcher(ceil_div(x.numel(), _BLOCK), tensors, *numbers)
    return out


@cache
def _launcher(is_weighted: bool, is_backward: bool) -> Launcher:
    constants = dict(WEIGHTED=is_weighted, BACKWARD=is_backward, BLOCK=_BLOCK)
    return Launcher(focal_kernel.focal_loss, **constants)
