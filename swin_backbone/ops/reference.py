"""Attention as the papers write it. The other paths are tested against this."""

from __future__ import annotations

import torch
from torch import Tensor

from .. import windows
from .operands import Attention

MIN_SQUARED_NORM = 1e-24  # F.normalize's eps, squared


def split_heads(qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    """(windows, N, 3C) -> q, k and v, each (windows, heads, N, C / heads)."""
    return qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)


def join_heads(x: Tensor) -> Tensor:
    """(windows, heads, N, C / heads) -> (windows, N, C)."""
    return x.transpose(1, 2).flatten(2)


def position_bias(table: Tensor, index: Tensor) -> Tensor:
    """((2M - 1)², heads) -> (heads, N, N)."""
    return table.t().index_select(1, index.flatten()).view(-1, *index.shape)


def inverse_norm(x: Tensor) -> Tensor:
    """1 / |x| along the last axis, in at least fp32.

    It is 0 for a zero vector, which is what V2's padded keys are. Dividing by an epsilon
    instead gives the same output, but a gradient of 1e12, which is infinite in fp16.
    """
    squared = x.to(torch.promote_types(x.dtype, torch.float32)).square().sum(-1, keepdim=True)
    return squared.clamp(min=MIN_SQUARED_NORM).rsqrt() * (squared > MIN_SQUARED_NORM)


def logits(
    q: Tensor,
    k: Tensor,
    scale: float,
    temperature: Tensor | None,
    bias: Tensor,
    mask: Tensor | None,
) -> Tensor:
    """(B * windows, heads, N, N). V1: q·k * scale + bias. V2: cos(q, k) * temperature + bias."""
    if temperature is None:
        scores = (q * scale) @ k.transpose(-2, -1)
    else:
        q, k = (q * inverse_norm(q)).to(q.dtype), (k * inverse_norm(k)).to(k.dtype)
        scores = q @ k.transpose(-2, -1) * temperature[:, None, None]
    scores = scores + bias
    if mask is None:
        return scores
    return (scores.view(-1, mask.shape[0], *bias.shape) + mask[:, None]).flatten(0, 1)


def map_attention(qkv: Tensor, attention: Attention) -> Tensor:
    """(B, H, W, 3C) -> (B, H, W, C): exactly the job of the fused kernel."""
    padding, table, temperature, scale, window, shift = attention
    _, height, width, _ = qkv.shape
    tokens = windows.partition(qkv, window, shift)
    if padding is not None:
        is_real = windows.partition(torch.ones_like(qkv[..., :1]), window, shift)
        tokens = tokens + (1 - is_real) * padding
    q, k, v = split_heads(tokens, table.shape[1])
    bias = position_bias(table, windows.relative_index(window).to(qkv.device))
    mask = windows.mask(windows.regions(height, width, window, shift, qkv.device), qkv.dtype)
    weights = logits(q, k, scale, temperature, bias, mask).softmax(-1)
    return windows.assemble(join_heads(weights @ v), height, width, window, shift)
