"""Launching the row kernels, on contiguous tensors of (..., C)."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from ..geometry import ceil_div
from ..steps import DropPath, Norm
from . import row_kernels as kernels
from .launch import Launcher, shares, small_operand

BLOCK = 2048  # values that a program takes at a time
_GELU_LANES = 128


def norm(x: Tensor, weights: Norm, dtype: torch.dtype) -> Tensor:
    """Normalise `x` into (tokens, C). No statistics are kept: backward reads `x` anyway."""
    width = x.shape[-1]
    tokens, launcher = x.numel() // width, _launcher('norm', width)
    out = x.new_empty((tokens, width), dtype=dtype)
    tensors = (x, *_affine(weights, x), out)
    launcher(ceil_div(tokens, launcher.constants['ROWS']), tensors, float(weights.eps), tokens)
    return out


def add_norm(
    x: Tensor, y: Tensor, weights: Norm, drop: DropPath | None, dtype: torch.dtype
) -> Tensor:
    """`x + drop(norm(y))`, in `dtype`."""
    if y.shape != x.shape:
        raise ValueError(f'a branch of {y.shape} does not fit {x.shape}')
    tokens, launcher = x.numel() // x.shape[-1], _launcher('add_norm', x.shape[-1])
    out, (kept, *dropping) = torch.empty_like(x, dtype=dtype), _drop(drop, tokens, weights.weight)
    tensors, numbers = (x, y, *_affine(weights, y), kept, out), (*dropping, float(weights.eps))
    launcher(ceil_div(tokens, launcher.constants['ROWS']), tensors, *numbers, tokens)
    return out


def _affine(weights: Norm, x: Tensor) -> tuple[Tensor, Tensor]:
    if weights.weight.shape != x.shape[-1:]:
        raise ValueError(f'a norm of {weights.weight.shape} does not fit {x.shape}')
    return small_operand(weights.weight), small_operand(weights.bias)


def _drop(drop: DropPath | None, tokens: int, stand_in: Tensor) -> tuple[Tensor, float, int]:
    """The kernels' `kept`, `scale` and `area`. A stand-in of its dtype spares a compilation."""
    if drop is None:
        return stand_in, 1.0, 0
    return drop.kept, float(drop.scale), tokens // drop.kept.shape[0]


class Backward:
    """The row kernels of one backward pass over `x`. Their sums over tokens take `columns`."""

    def __init__(self, x: Tensor, columns: int) -> None:
        self.width, self.columns, self.sizes = x.shape[-1], columns, [0]
        self.tokens = x.numel() // self.width
        blocks = ceil_div(self.tokens, _launcher('norm', self.width).constants['ROWS'])
        self.programs = shares(blocks, 1, 4, x.device)
        self.partial = x.new_empty((self.programs, columns), dtype=torch.float32)

    def begin(
        self, grad: Tensor, drop: DropPath | None, x: Tensor, weights: Norm, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """V1's branch's own gradient in `dtype`, and the norm before it. Sums the first."""
        grad_y = grad.new_empty((self.tokens, self.width), dtype=dtype)
        normed, (kept, *dropping) = torch.empty_like(grad_y), _drop(drop, self.tokens, grad_y)
        tensors = (grad, kept, grad_y, x, *_affine(weights, x), normed, self.partial)
        numbers = (*dropping, float(weights.eps), *self._next(self.width))
        _launcher('begin_backward', self.width)(self.programs, tensors, *numbers)
        return grad_y, normed

    def add_norm(
        self, grad: Tensor, drop: DropPath | None, x: Tensor, y: Tensor, weights: Norm
    ) -> tuple[Tensor, Tensor]:
        """The gradient of `y`, and `x` in its dtype. Sums the first, and those of the weights."""
        grad_y, x = y.new_empty((self.tokens, self.width)), x.view(-1, self.width)
        cast = x if x.dtype is y.dtype else torch.empty_like(grad_y)
        kept, *dropping = _drop(drop, self.tokens, weights.weight)
        tensors = (grad, y, small_operand(weights.weight), kept, grad_y, x, cast, self.partial)
        numbers = (*dropping, float(weights.eps), *self._next(*[self.width] * 3))
        _launcher('add_norm_backward', self.width)(self.programs, tensors, *numbers)
        return grad_y, cast

    def norm(self, grad: Tensor, x: Tensor, weights: Norm, grad_skip: Tensor | None) -> Tensor:
        """The gradient of `x`, with `grad_skip` added. Sums those of the weight and the bias."""
        grad_x, skip = torch.empty_like(x), x if grad_skip is None else grad_skip
        tensors = (x, small_operand(weights.weight), grad, skip, grad_x, self.partial)
        numbers = (
            float(weights.eps),
            int(grad_skip is not None),
            *self._next(self.width, self.width),
        )
        _launcher('norm_backward', self.width)(self.programs, tensors, *numbers)
        return grad_x

    def gelu(self, grad: Tensor, hidden: Tensor) -> Tensor:
        """gelu(hidden). `grad` becomes the gradient of `hidden`, which is summed."""
        active, width = torch.empty_like(hidden), hidden.shape[1]
        programs = self.programs * ceil_div(width, _GELU_LANES)
        tensors = (hidden, grad, active, self.partial)
        _launcher('gelu_backward', width)(programs, tensors, *self._next(width))
        return active

    def sums(self) -> list[Tensor]:
        """What the calls so far have summed over the tokens, in the order of the calls."""
        return self.partial.sum(0).split_with_sizes(self.sizes[1:])  # type: ignore[return-value]

    def _next(self, *sizes: int) -> tuple[int, int, int]:
        start = sum(self.sizes)
        self.sizes += sizes
        assert sum(self.sizes) <= self.columns
        return self.tokens, start, self.columns


class NormLayer:
    """The norm of the stem and the merges, with the methods of the portable `NormLayer`."""

    def __init__(self, weights: Norm) -> None:
        self.weights = weights

    def __call__(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        self.x = x
        return norm(x, self.weights, dtype)

    def backward(self, grad: Tensor) -> Tensor:
        self.rows = Backward(self.x, 2 * self.x.shape[1])
        return self.rows.norm(grad.contiguous(), self.x, self.weights, None)

    def gradients(self) -> Norm:
        weight, bias = self.rows.sums()
        return self.weights._replace(weight=weight, bias=bias)


@cache
def _launcher(name: str, width: int) -> Any:
    lanes = _GELU_LANES if name == 'gelu_backward' else triton.next_power_of_2(width)
    rows = max(BLOCK // lanes, 1)
    sizes = dict(WIDTH=width, ROWS=rows, LANES=lanes, num_warps=min(rows * lanes // 256, 16))
    return Launcher(getattr(kernels, name), **sizes)
