"""Attention as an operator that torch.compile does not look into.

The windows, whose number depends on the image, then stay out of the graph and its guards.
Maps pass as (B, tokens, C): Inductor takes four axes for an image, forces them to be
channels-last, and fails to when their sizes are symbolic.

Importing this registers the operator, so it is imported only when a model is compiled.
"""

from collections.abc import Sequence
from typing import Any, Optional  # torch reads these annotations at run time

import torch
from torch import Tensor

from ..torch_internals import autocast_off
from .geometry import Windows
from .selection import backend
from .steps import Attention, tensors_of


@torch.library.custom_op('swin_backbone::attention', mutates_args=())
def _forward(
    name: str,
    qkv: Tensor,
    table: Tensor,
    temperature: Optional[Tensor],
    padding: Optional[Tensor],
    scale: float,
    masked: float,
    geometry: Sequence[int],
    flags: Sequence[bool],
) -> tuple[Tensor, Tensor]:
    """The result, and softmax's log-sums where the back end keeps them."""
    step = _step(table, temperature, padding, scale, masked, geometry, flags)
    kernel = backend(name).KERNELS[Attention]
    with autocast_off():
        out, saved = kernel.forward(_map(qkv, step), step, qkv.dtype, True)
    log_sums = saved[0] if saved else qkv.new_empty((*qkv.shape[:2], 0), dtype=torch.float32)
    assert log_sums is not None
    return out.flatten(1, -2), log_sums.flatten(1, -2)


@torch.library.custom_op('swin_backbone::attention_backward', mutates_args=())
def _backward(
    name: str,
    grad: Tensor,
    out: Tensor,
    log_sums: Tensor,
    qkv: Tensor,
    table: Tensor,
    temperature: Optional[Tensor],
    padding: Optional[Tensor],
    scale: float,
    masked: float,
    geometry: Sequence[int],
    flags: Sequence[bool],
) -> list[Tensor]:
    """The gradients of those of qkv, table, temperature and padding that exist."""
    step = _step(table, temperature, padding, scale, masked, geometry, flags)
    saved = (_map(log_sums, step), _map(out, step)) if log_sums.numel() else ()
    kernel, maps = backend(name).KERNELS[Attention], (_map(grad, step), _map(qkv, step))
    with autocast_off():
        grad_qkv, grads = kernel.backward(*maps, step, qkv.dtype, saved, True)
    pairs = zip(tensors_of(grads, [grad_qkv], step), tensors_of(step, [qkv]))
    # Copies of the small ones, since an operator's results may not share memory.
    return [g.to(x.dtype, copy=x is not qkv).contiguous().view(x.shape) for g, x in pairs]


def _step(table: Tensor, temperature: Any, padding: Any, *constants: Any) -> Attention:
    scale, masked, sides, (shifts_first, is_cut) = constants
    axes = len(sides) // 4
    extent, size, shift, table_size = (tuple(sides[i * axes : (i + 1) * axes]) for i in range(4))
    shrunk_from = None if table_size == size else table_size
    windows = Windows(extent, size, shift, shifts_first, masked, shrunk_from)
    return Attention(table, temperature, padding, scale, windows, is_cut)


def _map(tokens: Tensor, step: Attention) -> Tensor:
    tokens = tokens.contiguous()
    return tokens if step.is_cut else tokens.unflatten(1, step.windows.extent)


@_forward.register_fake
def _(name: str, qkv: Tensor, table: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    heads = table.shape[1] if backend(name).SAVES_LOG_SUMS else 0
    log_sums = qkv.new_empty((*qkv.shape[:2], heads), dtype=torch.float32)
    return qkv.new_empty((*qkv.shape[:2], qkv.shape[2] // 3)), log_sums


@_backward.register_fake
def _(name: str, grad: Tensor, out: Tensor, log_sums: Tensor, *inputs: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in inputs[:4] if x is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[1:5])
    ctx.backend, ctx.constants = inputs[0], inputs[5:]


def _differentiate(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    grads = iter(_backward(ctx.backend, grad, *saved, *ctx.constants))
    of_tensors = (None if x is None else next(grads) for x in saved[2:])
    return None, *of_tensors, *(None for _ in ctx.constants)


_forward.register_autograd(_differentiate, setup_context=_save)
