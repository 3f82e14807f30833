"""Window attention on an unpadded (B, H, W, 3C) map, as one autograd step."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import reference
from .backward import with_graph, without_autocast
from .choice import is_compiling, kernels
from .operands import Attention


def map_attention(qkv: Tensor, attention: Attention, path: str) -> Tensor:
    """(B, H, W, 3C) -> (B, H, W, C)."""
    if is_compiling():  # `choose` has registered the operator: see opaque.py
        height, width = qkv.shape[1:3]
        out, _ = torch.ops.swin_backbone.map_attention(path, qkv.flatten(1, 2), *attention, height)
        return out.unflatten(1, (height, width))
    return _MapAttention.apply(path, qkv.contiguous(), *attention)


class _MapAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, path: str, qkv: Tensor, *operands: Any) -> Tensor:
        out, log_sums = kernels(path).attention_forward(qkv, Attention(*operands))
        ctx.save_for_backward(qkv, out, log_sums, *operands[:3])
        ctx.path, ctx.constants = path, operands[3:]
        return out

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        qkv, out, log_sums, *tensors = ctx.saved_tensors
        if torch.is_grad_enabled():

            def definition(qkv: Tensor, *operands: Any) -> Tensor:
                exact = qkv.to(torch.promote_types(qkv.dtype, torch.float32))
                return reference.map_attention(exact, Attention(*operands, *ctx.constants))

            return None, *with_graph(definition, [qkv, *tensors], grad), None, None, None

        attention = Attention(*tensors, *ctx.constants)
        grads = kernels(ctx.path).attention_backward(
            grad.contiguous(), qkv, out, log_sums, attention
        )
        return None, *grads, None, None, None
