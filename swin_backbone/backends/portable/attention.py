"""The kernel for attention alone."""

from __future__ import annotations

import torch
from torch import Tensor

from ..interface import Saved
from ..steps import Attention
from .chunk_attention import ChunkAttention
from .chunks import plan


def forward(qkv: Tensor, step: Attention, dtype: torch.dtype, saves: bool) -> tuple[Tensor, Saved]:
    qkv, width = qkv.to(dtype).contiguous(), qkv.shape[-1] // 3
    out, attention = qkv.new_empty((*qkv.shape[:-1], width)), ChunkAttention(step, dtype)
    for chunk in plan(qkv, width, step):
        chunk.put(out, attention.forward(chunk.take(qkv), chunk))
    return out, ()


def backward(
    grad: Tensor, qkv: Tensor, step: Attention, dtype: torch.dtype, saved: Saved, to_input: bool
) -> tuple[Tensor, Attention]:
    grad, qkv = grad.contiguous(), qkv.to(dtype).contiguous()
    grad_qkv, attention = torch.empty_like(qkv), ChunkAttention(step, dtype)
    for chunk in plan(qkv, grad.shape[-1], step):
        chunk.put(grad_qkv, attention.backward(chunk.take(grad), chunk.take(qkv), chunk))
    return grad_qkv, attention.gradients()
