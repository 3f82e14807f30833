"""Map attention as an operator that torch.compile does not look into.

The windows, whose number depends on the image, then stay out of the graph and its guards.
Maps pass as (B, H * W, C) with their height: Inductor takes four axes for an image, forces them
to be channels-last, and fails to when their sizes are symbolic.

Importing this registers the operator, so it is imported only when a model is compiled.
"""

from typing import Any, Optional  # torch reads these annotations at run time

import torch
from torch import Tensor

from .choice import kernels
from .operands import Attention


@torch.library.custom_op('swin_backbone::map_attention', mutates_args=())
def _forward(
    path: str,
    qkv: Tensor,
    padding: Optional[Tensor],
    table: Tensor,
    temperature: Optional[Tensor],
    scale: float,
    window: int,
    shift: int,
    height: int,
) -> tuple[Tensor, Tensor]:
    attention = Attention(padding, table, temperature, scale, window, shift)
    out, log_sums = kernels(path).attention_forward(_as_map(qkv, height), attention)
    return out.flatten(1, 2), log_sums.flatten(1, 2)


@torch.library.custom_op('swin_backbone::map_attention_backward', mutates_args=())
def _backward(
    path: str,
    grad: Tensor,
    out: Tensor,
    log_sums: Tensor,
    qkv: Tensor,
    padding: Optional[Tensor],
    table: Tensor,
    temperature: Optional[Tensor],
    scale: float,
    window: int,
    shift: int,
    height: int,
) -> list[Tensor]:
    """The gradients of those of qkv, padding, table and temperature that exist."""
    attention = Attention(padding, table, temperature, scale, window, shift)
    maps = (_as_map(x, height) for x in (grad, qkv, out, log_sums))
    grads = kernels(path).attention_backward(*maps, attention)
    inputs = (qkv, padding, table, temperature)
    return [
        g.to(x.dtype).contiguous().view(x.shape) for g, x in zip(grads, inputs) if x is not None
    ]


def _as_map(tokens: Tensor, height: int) -> Tensor:
    return tokens.contiguous().unflatten(1, (height, tokens.shape[1] // height))


@_forward.register_fake
def _(path: str, qkv: Tensor, padding: Any, table: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    heads = table.shape[1] if path == 'triton' else 0  # the portable path keeps no sums
    log_sums = qkv.new_empty((*qkv.shape[:2], heads), dtype=torch.float32)
    return qkv.new_empty((*qkv.shape[:2], qkv.shape[2] // 3)), log_sums


@_backward.register_fake
def _(path: str, grad: Tensor, out: Tensor, log_sums: Tensor, *inputs: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in inputs[:4] if x is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[1:5])
    ctx.path, ctx.constants = inputs[0], inputs[5:]


def _differentiate(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Optional[Tensor], ...]:
    saved = ctx.saved_tensors
    grads = iter(_backward(ctx.path, grad, *saved, *ctx.constants))
    of_tensors = (None if x is None else next(grads) for x in saved[2:])
    return None, *of_tensors, *(None for _ in ctx.constants)


_forward.register_autograd(_differentiate, setup_context=_save)
