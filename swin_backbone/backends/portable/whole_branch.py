"""The kernel for half a block on a GPU: the whole map at once, in as few calls as will do."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..casts import cast, cast_each, weight_grads
from ..interface import NARROW, Saved
from ..steps import Branch, DropPath, Linear, Norm, normed_dtype
from .chunk_attention import ChunkAttention
from .chunks import whole_map

_norm_backward = torch.ops.aten.native_layer_norm_backward.default
_gelu_in_place = torch.ops.aten.gelu_.default
_gelu_backward = torch.ops.aten.gelu_backward.grad_input


def forward(x: Tensor, step: Branch, dtype: torch.dtype, saves: bool) -> tuple[Tensor, Saved]:
    norm, drop, rows = step.norm, step.drop, x.flatten(0, -2)
    w1, b1, w2, b2 = cast_each([*step.first, *step.second], dtype)
    hidden: Any = F.linear(cast(rows if norm.is_after else _norm(rows, norm)[0], dtype), w1, b1)
    attended = bias = None
    if step.attention:
        attention = ChunkAttention(step.attention._replace(padding=b1), dtype)
        y = attended = attention.forward(hidden, whole_map(x, step.attention))
        bias = attention.bias
    elif saves and x.shape[-1] > NARROW and step.second.weight.requires_grad:
        y = F.gelu(hidden)
    else:
        y, hidden = _gelu_in_place(hidden), None
    y = unnormed = F.linear(y, w2, b2)
    if norm.is_after:
        y = cast(_norm(y, norm)[0], normed_dtype(norm, x, dtype))
    y = y.view_as(x)
    if drop is None:
        out = x + y
    elif x.is_cpu and not x.dtype == y.dtype == drop.kept.dtype:  # torch 2.1 cannot mix them here
        out = x + _dropped(y, drop, y.dtype)
    else:
        out = torch.addcmul(x, y, drop.kept.view(-1, *[1] * (x.dim() - 1)), value=drop.scale)
    attended = attended if step.second.weight.requires_grad else None
    return out, (w1, b1, w2, hidden, attended, bias, unnormed if norm.is_after else None)


def backward(
    grad: Tensor, x: Tensor, step: Branch, dtype: torch.dtype, saved: Any, to_input: bool
) -> tuple[Tensor, Branch]:
    if not saved and (step.attention or step.norm.is_after):
        saved = forward(x, step, dtype, True)[1]
    elif not saved:
        saved = (*cast_each([*step.first, step.second.weight], dtype), None, None, None, None)
    w1, b1, w2, hidden, middle, bias, unnormed = saved
    norm, exact = step.norm, torch.promote_types(dtype, torch.float32)
    rows = normed = x.flatten(0, -2)
    grad_y = _dropped(grad, step.drop, norm.weight.dtype if norm.is_after else dtype).flatten(0, -2)
    if norm.is_after:
        grad_y, of_norm = _through_norm(grad_y, norm, *_norm(unnormed, norm)[1:])
    else:
        normed, *kept_by_norm = _norm(rows, norm)
    normed, grad_y, of_attention = cast(normed, dtype), cast(grad_y, dtype), None

    grad_hidden = grad_y.mm(w2)
    if step.attention:
        attention = ChunkAttention(step.attention._replace(padding=b1), dtype, bias)
        chunk = whole_map(x, step.attention)
        grad_hidden, grad_b1 = attention.backward_with_sum(grad_hidden, hidden, chunk)
        of_attention = attention.gradients()
    else:
        hidden = F.linear(normed, w1, b1) if hidden is None else hidden
        middle = F.gelu(hidden) if step.second.weight.requires_grad else None
        _gelu_backward(grad_hidden, hidden, grad_input=grad_hidden)
        grad_b1 = grad_hidden.sum(0, dtype=exact)
    del hidden, saved
    grad_w1, grad_w2 = weight_grads(step, (grad_hidden, normed), (grad_y, middle))
    del middle, normed

    grad_x = grad_hidden.mm(w1)
    if not norm.is_after:
        grad_x, of_norm = _through_norm(grad_x, norm, *kept_by_norm)
    first, second = Linear(grad_w1, grad_b1), Linear(grad_w2, grad_y.sum(0, dtype=exact))
    grad_x = cast(grad + grad_x.view_as(x), x.dtype)
    return grad_x, Branch(of_norm, first, second, of_attention, None)


def _norm(x: Tensor, norm: Norm) -> tuple[Tensor, ...]:
    """The result, and then what `_through_norm` needs."""
    x = cast(x, norm.weight.dtype)
    y, mean, inverse_std = torch.native_layer_norm(x, norm.weight.shape, *norm[:3])
    return y, x, mean, inverse_std


def _through_norm(grad: Tensor, norm: Norm, x: Tensor, *statistics: Tensor) -> tuple[Tensor, Norm]:
    grad_x, grad_gain, grad_bias = _norm_backward(
        cast(grad, x.dtype), x, norm.weight.shape, *statistics, norm.weight, norm.bias, [True] * 3
    )
    return grad_x, Norm(grad_gain, grad_bias, 0.0)


def _dropped(x: Tensor, drop: DropPath | None, dtype: torch.dtype) -> Tensor:
    if drop is None:
        return cast(x, dtype)
    factors = cast(drop.kept, torch.promote_types(x.dtype, torch.float32)) * drop.scale
    out = torch.empty_like(x, dtype=dtype)
    return torch.mul(x, factors.view(-1, *[1] * (x.dim() - 1)), out=out)
