"""The token-wise parts of a block as one autograd step that saves little.

    skip + factor * second(gelu(first(norm(x))))

Every part but `first` is optional. Autograd would keep the result of each; this keeps `x` and,
in wide stages, the hidden layer, and recomputes the rest.
"""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .backward import with_graph, without_autocast

# A checkpointed block runs twice. Nothing reads the result of its replay, so there the last step
# computes nothing. Both runs must save the same tensors, so neither keeps that step's hidden layer.
Run = Literal['only', 'first', 'replay']


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor | None


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor
    eps: float


def dense(
    kernels: ModuleType,
    dtype: torch.dtype,
    x: Tensor,
    first: Linear,
    second: Linear | None = None,
    *,
    norm: Norm | None = None,
    skip: Tensor | None = None,
    factors: Tensor | None = None,
    run: Run = 'only',
) -> Tensor:
    """`x` is (tokens, C). `factors` are drop-path's, one for each equal run of tokens."""
    saves = run == 'only' and torch.is_grad_enabled()
    keep_hidden = saves and not kernels.recomputes_hidden(x.shape[1], dtype)
    eps = norm.eps if norm else 0.0
    settings = _Settings(kernels, dtype, eps, keep_hidden, skip is x, run != 'replay')
    affine = norm[:2] if norm else (None, None)
    return _Dense.apply(
        settings, factors, None if skip is x else skip, x, *affine, *first, *second or (None, None)
    )


class _Settings(NamedTuple):
    kernels: ModuleType
    dtype: torch.dtype  # of the matrix products; under autocast, not that of the weights
    eps: float
    keep_hidden: bool
    skips_x: bool
    needs_result: bool


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        settings: _Settings,
        factors: Tensor | None,
        skip: Tensor | None,
        x: Tensor,
        *weights: Any,
    ) -> Tensor:
        kernels, dtype, eps, keep_hidden, skips_x, needs_result = ctx.settings = settings
        if not needs_result:
            ctx.save_for_backward(x, None, factors, *weights)
            return torch.empty_like(x)
        gain, shift, *layers = weights
        w1, b1, w2, b2 = _cast(layers, dtype)
        y = x.to(dtype) if gain is None else kernels.norm(x, gain, shift, eps, dtype)[0]
        hidden = None
        if w2 is None:
            y = kernels.linear(y, w1, b1)
        elif keep_hidden and any(ctx.needs_input_grad):
            hidden = kernels.linear(y, w1, b1)
            y = kernels.linear(F.gelu(hidden), w2, b2)
        else:
            y = kernels.linear(kernels.linear(y, w1, b1, gelu=True), w2, b2)
        ctx.save_for_backward(x, hidden, factors, *weights)
        skip = x if skips_x else skip
        return y if skip is None else _add(skip, y, factors)

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        kernels, dtype, eps, _, skips_x, _ = ctx.settings
        x, hidden, factors, *weights = ctx.saved_tensors
        needs_skip, *needs_input, needs_w1, needs_b1, needs_w2, needs_b2 = ctx.needs_input_grad[2:]
        grad_skip = grad if needs_skip else None
        if torch.is_grad_enabled():
            definition = partial(_definition, ctx.settings, factors)
            return None, None, grad_skip, *with_graph(definition, [x, *weights], grad)

        gain, shift, w1, b1, w2, _ = weights
        weight_dtype, w1, grad = w1.dtype, w1.to(dtype), grad.contiguous()

        grad_y = _scale(grad, factors, dtype)
        y, statistics = (
            (x.to(dtype), ()) if gain is None else kernels.norm(x, gain, shift, eps, dtype)
        )
        grad_w2 = grad_b2 = None
        if w2 is not None:
            if hidden is None:
                hidden = kernels.linear(y, w1, *_cast([b1], dtype))
            grad_active = kernels.linear(grad_y, w2.to(dtype).t(), None)
            active, grad_hidden = kernels.gelu_backward(hidden, grad_active)
            grad_w2 = kernels.weight_grad(grad_y, active) if needs_w2 else None
            grad_b2 = grad_y.sum(0, dtype=weight_dtype) if needs_b2 else None
            grad_y = grad_hidden
            del hidden, active, grad_active
        grad_w1 = kernels.weight_grad(grad_y, y) if needs_w1 else None
        grad_b1 = grad_y.sum(0, dtype=weight_dtype) if needs_b1 else None

        grad_x = grad_gain = grad_shift = None
        if any(needs_input):
            grad_x = kernels.linear(grad_y, w1.t(), None)
            if gain is not None:
                grad_x, grad_gain, grad_shift = kernels.norm_backward(
                    grad_x, x, gain, shift, eps, statistics, grad if skips_x else None
                )
            elif skips_x:
                grad_x = grad_x + grad
        grad_weights = (grad_gain, grad_shift, grad_w1, grad_b1, grad_w2, grad_b2)
        return None, None, grad_skip, grad_x, *grad_weights


def _definition(settings: _Settings, factors: Tensor | None, x: Tensor, *weights: Any) -> Tensor:
    """`_Dense.forward` in standard operators, less any skip other than `x`."""
    gain, shift, *layers = weights
    w1, b1, w2, b2 = _cast(layers, settings.dtype)
    y = x if gain is None else F.layer_norm(x.to(gain.dtype), gain.shape, gain, shift, settings.eps)
    y = F.linear(y.to(settings.dtype), w1, b1)
    if w2 is not None:
        y = F.linear(F.gelu(y), w2, b2)
    if factors is not None:
        y = (_runs(y, factors) * factors.view(-1, 1, 1)).view(y.shape)
    return x + y if settings.skips_x else y


def _cast(tensors: list[Any], dtype: torch.dtype) -> list[Any]:
    return [None if tensor is None else tensor.to(dtype) for tensor in tensors]


def _runs(x: Tensor, factors: Tensor) -> Tensor:
    return x.view(len(factors), -1, x.shape[1])


def _add(skip: Tensor, y: Tensor, factors: Tensor | None) -> Tensor:
    """skip + factors * y in one pass, over `y` where its dtype allows."""
    dtype = torch.promote_types(skip.dtype, y.dtype)
    out = y if y.dtype == dtype else torch.empty_like(y, dtype=dtype)
    if factors is None:
        return torch.add(skip, y, out=out)
    if y.is_cpu and y.dtype != factors.dtype:  # there, torch 2.1's addcmul cannot mix dtypes
        return torch.add(skip, _scale(y, factors, y.dtype), out=out)
    skip, y = _runs(skip, factors), _runs(y, factors)
    torch.addcmul(skip, y, factors.view(-1, 1, 1), out=_runs(out, factors))
    return out


def _scale(grad: Tensor, factors: Tensor | None, dtype: torch.dtype) -> Tensor:
    """factors * grad, cast in the same pass."""
    if factors is None:
        return grad.to(dtype)
    out = torch.empty_like(grad, dtype=dtype)
    torch.mul(_runs(grad, factors), factors.view(-1, 1, 1), out=_runs(out, factors))
    return out
