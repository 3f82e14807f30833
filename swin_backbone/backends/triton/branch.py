"""The kernel for half a block. A Swin-T step on a GPU waits for the host, so launches are few."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..casts import cast_each, weight_grads
from ..interface import NARROW, Saved
from ..steps import Branch, Linear, Norm, normed_dtype
from . import attention, rows


def forward(x: Tensor, step: Branch, dtype: torch.dtype, saves: bool) -> tuple[Tensor, Saved]:
    x, norm = x.contiguous(), step.norm
    w1, b1, w2, b2 = cast_each([*step.first, *step.second], dtype)
    y = x.view(-1, x.shape[-1]).to(dtype) if norm.is_after else rows.norm(x, norm, dtype)
    hidden: Any = torch.nn.functional.linear(y, w1, b1)
    attended = log_sums = None
    if step.attention is not None:
        hidden = hidden.view(*x.shape[:-1], -1)
        core = step.attention._replace(padding=step.first.bias)
        attended, (log_sums, _) = attention.forward(hidden, core, dtype, saves)
        y = attended
    elif saves and dtype is torch.float32 and x.shape[-1] > NARROW:
        y = torch.nn.functional.gelu(hidden).view(*x.shape[:-1], -1)
    else:  # on tensor cores, one more product is a small price for a third of a block's memory
        y, hidden = torch.ops.aten.gelu_(hidden).view(*x.shape[:-1], -1), None
    y = torch.nn.functional.linear(y, w2, b2)
    if norm.is_after:
        out_dtype = torch.promote_types(x.dtype, normed_dtype(norm, x, dtype))
        out = rows.add_norm(x, y, norm, step.drop, out_dtype)
    elif step.drop is None:
        out = x + y
    else:
        kept = step.drop.kept.view(-1, *[1] * (x.dim() - 1))
        out = torch.addcmul(x, y, kept, value=step.drop.scale)
    return out, (w1, b1, w2, hidden, attended, log_sums, y if norm.is_after else None)


def backward(
    grad: Tensor, x: Tensor, step: Branch, dtype: torch.dtype, saved: Any, to_input: bool
) -> tuple[Tensor, Branch]:
    if not saved and (step.attention is not None or step.norm.is_after):
        saved = forward(x, step, dtype, True)[1]
    elif not saved:
        saved = (*cast_each([*step.first, step.second.weight], dtype), None, None, None, None)
    w1, b1, w2, hidden, middle, log_sums, unnormed = saved
    grad, x, norm, (inner, width) = grad.contiguous(), x.contiguous(), step.norm, w1.shape
    sums = rows.Backward(x, 3 * width + (inner if step.attention is None else 0))

    if norm.is_after:
        grad_y, normed = sums.add_norm(grad, step.drop, x, unnormed, norm)
    else:
        grad_y, normed = sums.begin(grad, step.drop, x, norm, dtype)
    grad_hidden, of_attention = grad_y.mm(w2), None
    if step.attention is None:
        hidden = torch.nn.functional.linear(normed, w1, b1) if hidden is None else hidden
        middle = sums.gelu(grad_hidden, hidden)
    else:
        core = step.attention._replace(padding=step.first.bias)
        grad_hidden, of_attention = attention.backward(
            grad_hidden, hidden, core, dtype, (log_sums, middle), True
        )
        grad_hidden, middle = grad_hidden.view(-1, inner), middle.view(-1, width)
    del hidden, saved
    grad_w1, grad_w2 = weight_grads(step, (grad_hidden, normed), (grad_y, middle))
    del middle, normed

    grad_x = grad_hidden.mm(w1)
    if norm.is_after:
        grad_x = grad + grad_x.view(x.shape)
        grad_b2, grad_gain, grad_bias, *grad_b1 = sums.sums()
    else:
        grad_x = sums.norm(grad_x, x, norm, grad)
        grad_b2, *grad_b1, grad_gain, grad_bias = sums.sums()
    if of_attention is not None and of_attention.padding is not None:
        grad_b1 = [grad_hidden.sum(0, dtype=torch.float32).add_(of_attention.padding)]
    first, second = Linear(grad_w1, grad_b1[0] if grad_b1 else None), Linear(grad_w2, grad_b2)
    return grad_x, Branch(Norm(grad_gain, grad_bias, 0.0), first, second, of_attention, None)
