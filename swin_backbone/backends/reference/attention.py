"""Attention within windows, in the pieces that the modules use too."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .. import geometry
from ..steps import Attention

MIN_SQUARED_NORM = 1e-24  # F.normalize's eps, squared
MAX_BIAS, MAX_TEMPERATURE = 16, 100  # V2's


def split_heads(qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    """(windows, N, 3C) -> q, k and v, each (windows, heads, N, C / heads)."""
    parts = qkv.reshape(-1, qkv.shape[1], 3, heads, qkv.shape[2] // (3 * heads))
    parts = parts.permute(2, 0, 3, 1, 4)
    q, k, v = parts.unbind(0)
    return q, k, v


def join_heads(x: Tensor) -> Tensor:
    """(windows, heads, N, C / heads) -> (windows, N, C)."""
    return x.transpose(1, 2).flatten(2)


def position_bias(table: Tensor, index: Tensor) -> Tensor:
    """(offsets, heads) -> (heads, N, N)."""
    return table.t().index_select(1, index.flatten()).view(-1, index.shape[0], index.shape[1])


def bounded_bias(unbounded: Tensor) -> Tensor:
    """V2's bias table, from the result of its bias MLP."""
    return MAX_BIAS * unbounded.sigmoid()


def bounded_temperature(logit_scale: Tensor) -> Tensor:
    """(heads,): V2's factor on cosine logits, from the logarithm that is learned."""
    return logit_scale.clamp(max=math.log(MAX_TEMPERATURE)).exp().flatten()


def inverse_norm(x: Tensor) -> Tensor:
    """1 / |x| along the last axis, in at least fp32.

    It is 0 for a zero vector, which is what V2's padded keys are. Dividing by an epsilon
    instead gives the same output, but a gradient of 1e12, which is infinite in fp16.
    """
    x = x if x.dtype is torch.float64 else x.float()
    squared = (x * x).sum(-1, keepdim=True)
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
    by_image = scores.view(-1, mask.shape[0], bias.shape[0], bias.shape[1], bias.shape[2])
    return (by_image + mask[:, None]).flatten(0, 1)


def attend(qkv: Tensor, step: Attention) -> Tensor:
    """Compute an `Attention` step."""
    table, temperature, padding, scale, windows, is_cut = step
    tokens = qkv if is_cut else geometry.partition(qkv, windows)
    if padding is not None and not is_cut:
        is_real = geometry.partition(torch.ones_like(qkv[..., :1]), windows)
        tokens = tokens + (1 - is_real) * padding
    q, k, v = split_heads(tokens, table.shape[1])
    index = geometry.relative_index(windows.size, qkv.device, windows.table_size)
    bias = position_bias(table, index)
    weights = logits(q, k, scale, temperature, bias, geometry.shift_mask(windows, qkv)).softmax(-1)
    out = join_heads(weights @ v)
    return out if is_cut else geometry.assemble(out, windows)
