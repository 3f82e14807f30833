"""Launching the row kernels. The functions mirror those of `portable.rows`."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from ... import windows
from .. import portable
from . import row_kernels as kernels
from .launch import launch, processors, small_operand

_GELU_BLOCK = 1024


def recomputes_hidden(width: int, dtype: torch.dtype) -> bool:
    """On tensor cores, one more product is a small price for a third of a block's memory."""
    return dtype != torch.float32 or portable.recomputes_hidden(width, dtype)


def norm(
    x: Tensor, gain: Tensor, shift: Tensor, eps: float, dtype: torch.dtype
) -> tuple[Tensor, list[Tensor]]:
    """Keeps no statistics: backward reads `x` anyway."""
    out, sizes = torch.empty_like(x, dtype=dtype), _constants(x.shape[1])
    programs = windows.count(len(x), sizes['ROWS'])
    affine = small_operand(gain), small_operand(shift)
    launch(kernels.norm, programs, x, *affine, out, eps, len(x), **sizes)
    return out, []


def norm_backward(
    grad: Tensor,
    x: Tensor,
    gain: Tensor,
    shift: Tensor,
    eps: float,
    statistics: list[Tensor],
    grad_skip: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    sizes = _constants(x.shape[1])
    programs = min(windows.count(len(x), sizes['ROWS']), 4 * processors(x.device))
    grad_x = torch.empty_like(x)
    sums = x.new_empty((programs, 2, x.shape[1]), dtype=torch.float32)
    tensors = (x, small_operand(gain), grad, x if grad_skip is None else grad_skip, grad_x, sums)
    has_skip = int(grad_skip is not None)
    launch(kernels.norm_backward, programs, *tensors, eps, len(x), has_skip, **sizes)
    grad_gain, grad_shift = sums.sum(0)
    return grad_x, grad_gain, grad_shift


def gelu_backward(hidden: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    active, programs = torch.empty_like(hidden), windows.count(hidden.numel(), _GELU_BLOCK)
    sizes = dict(WIDTH=hidden.shape[1], BLOCK=_GELU_BLOCK)
    launch(kernels.gelu_backward, programs, hidden, grad, active, len(hidden), **sizes)
    return active, grad


@cache
def _constants(width: int) -> dict[str, Any]:
    lanes = triton.next_power_of_2(width)
    rows = max(2048 // lanes, 1)
    return dict(WIDTH=width, ROWS=rows, LANES=lanes, num_warps=min(rows * lanes // 256, 16))
