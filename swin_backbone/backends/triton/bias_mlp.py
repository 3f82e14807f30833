"""The kernel for V2's bias table. It works in fp32, also under autocast."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from ..geometry import ceil_div
from ..interface import Saved
from ..steps import BiasMlp, Linear, tensors_of
from . import bias_mlp_kernels as kernels
from .launch import Launcher, small_operand

_FEW = 16  # rows or units for each program


def forward(x: Tensor, step: BiasMlp, dtype: torch.dtype, saves: bool) -> tuple[Tensor, Saved]:
    inputs, (rows, units, heads) = _operands(x, step)
    table = inputs[0].new_empty((rows, heads))
    _launcher('forward', heads)(ceil_div(rows, _FEW), (*inputs, table), rows, units, heads)
    return table.to(step.second.weight.dtype), (table,)


def backward(
    grad: Tensor, x: Tensor, step: BiasMlp, dtype: torch.dtype, saved: Any, to_input: bool
) -> tuple[None, BiasMlp]:
    inputs, (rows, units, heads) = _operands(x, step)
    w1, b1, w2 = map(torch.empty_like, inputs[1:])
    tensors = (*inputs, small_operand(saved[0]), small_operand(grad), w1, b1, w2)
    _launcher('backward', heads)(ceil_div(units, _FEW), tensors, rows, units, heads)
    return None, BiasMlp(Linear(w1, b1), Linear(w2, None))


def _operands(x: Tensor, step: BiasMlp) -> tuple[list[Tensor], tuple[int, int, int]]:
    """The offsets and the weights; and how many rows, hidden units and heads there are."""
    tensors, rows, (heads, units) = tensors_of(step, [x]), len(x), step.second.weight.shape
    shapes = [tensor.shape for tensor in tensors]
    if shapes != [(rows, 2), (units, 2), (units,), (heads, units)] or x.requires_grad:
        raise ValueError(f'tensors of {shapes} are not constant offsets and a bias MLP')
    return [*map(small_operand, tensors)], (rows, units, heads)


@cache
def _launcher(name: str, heads: int) -> Launcher:
    lanes = max(triton.next_power_of_2(heads), 16)
    return Launcher(getattr(kernels, name), FEW=_FEW, MANY=32, LANES=lanes, num_stages=1)
