"""Attention within the windows of one chunk. Backward recomputes the probabilities."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import windows
from ..backward import with_graph, without_autocast
from ..operands import Attention
from ..reference import inverse_norm, join_heads, logits, split_heads
from . import chunked
from .chunked import Chunk

_CPU_LOGITS = 600_000  # logits that exist at one time
_DEVICE_LOGITS = 64_000_000


def attend_chunk(qkv: Tensor, chunk: Chunk, bias: Tensor, attention: Attention) -> Tensor:
    """(tokens, 3C) -> (tokens, C), with `bias` from `chunked.dense_bias`."""
    return _ChunkAttention.apply(
        chunk, attention.scale, qkv, attention.padding, bias, attention.temperature
    )


def attention_forward(qkv: Tensor, attention: Attention) -> tuple[Tensor, Tensor]:
    """A whole map, outside autograd. The second result is empty: this path keeps no sums."""
    chunks, bias = chunked.plan(qkv, qkv.shape[3] // 3, attention), chunked.dense_bias(attention)
    operands = (attention.padding, bias, attention.temperature)
    parts = [
        _forward(chunk, attention.scale, tokens, *operands)
        for chunk, tokens in zip(chunks, chunked.split(qkv, chunks))
    ]
    size = qkv.shape[:3]
    return chunked.join(parts, chunks, size), qkv.new_empty((*size, 0), dtype=torch.float32)


def attention_backward(
    grad: Tensor, qkv: Tensor, out: Tensor, log_sums: Tensor, attention: Attention
) -> tuple[Tensor | None, ...]:
    """The gradients of a whole map's qkv, padding, table and temperature."""
    chunks, bias = chunked.plan(qkv, qkv.shape[3] // 3, attention), chunked.dense_bias(attention)
    operands = (attention.padding, bias, attention.temperature)
    results = [
        _backward(part, chunk, attention.scale, tokens, *operands)
        for chunk, part, tokens in zip(chunks, *(chunked.split(x, chunks) for x in (grad, qkv)))
    ]
    parts, *shared = zip(*results)
    grad_padding, grad_bias, grad_temperature = (
        None if operand is None else torch.stack(terms).sum(0)
        for operand, terms in zip(operands, shared)
    )
    assert grad_bias is not None
    grad_table = grad_bias.new_zeros(attention.table.shape)
    index = chunked.relative_index(attention.window, qkv.device).flatten()
    grad_table.index_add_(0, index, grad_bias.flatten(1).t())
    return chunked.join(parts, chunks, qkv.shape[:3]), grad_padding, grad_table, grad_temperature


class _ChunkAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chunk: Chunk, scale: float, *tensors: Any) -> Tensor:
        ctx.chunk, ctx.scale = chunk, scale
        ctx.save_for_backward(*tensors)
        return _forward(chunk, scale, *tensors)

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            definition = partial(_definition, ctx.chunk, ctx.scale)
            return None, None, *with_graph(definition, ctx.saved_tensors, grad)
        return None, None, *_backward(grad, ctx.chunk, ctx.scale, *ctx.saved_tensors)


def _definition(
    chunk: Chunk,
    scale: float,
    qkv: Tensor,
    padding: Tensor | None,
    bias: Tensor,
    temperature: Tensor | None,
) -> Tensor:
    """`_forward` in operators that have second derivatives."""
    exact = torch.promote_types(qkv.dtype, torch.float32)
    q, k, v = split_heads(_fill(qkv.to(exact), chunk, padding), len(bias))
    mask = None if chunk.regions is None else windows.mask(chunk.regions, exact)
    return _real(join_heads(logits(q, k, scale, temperature, bias, mask).softmax(-1) @ v), chunk)


def _forward(
    chunk: Chunk,
    scale: float,
    qkv: Tensor,
    padding: Tensor | None,
    bias: Tensor,
    temperature: Tensor | None,
) -> Tensor:
    q, k, v = split_heads(_fill(qkv, chunk, padding), len(bias))
    if temperature is not None:
        q = (q * (inverse_norm(q) * temperature[:, None, None])).to(v.dtype)
        k = (k * inverse_norm(k)).to(v.dtype)
    bias = bias.detach().to(v.dtype)[None]  # one that requires a gradient gets a slower kernel
    parts = [slice(None)] if chunk.regions is None else _parts(chunk, bias)
    outs = [
        F.scaled_dot_product_attention(q[i], k[i], v[i], _masked(bias, chunk, i), scale=scale)
        for i in parts
    ]
    out = join_heads(outs[0]) if len(outs) == 1 else torch.cat([join_heads(o) for o in outs])
    return _real(out, chunk)


def _backward(
    grad: Tensor,
    chunk: Chunk,
    scale: float,
    qkv: Tensor,
    padding: Tensor | None,
    bias: Tensor,
    temperature: Tensor | None,
) -> tuple[Tensor, Tensor | None, Tensor, Tensor | None]:
    heads, exact = len(bias), torch.promote_types(qkv.dtype, torch.float32)
    filled = _fill(qkv, chunk, padding)
    grad_filled = torch.empty_like(filled)
    inputs, outputs = split_heads(filled, heads), split_heads(grad_filled, heads)
    grad = _fill(grad, chunk, None).unflatten(2, (heads, -1)).transpose(1, 2)
    grad_bias = torch.zeros_like(bias, dtype=exact)
    grad_temperature = None if temperature is None else torch.zeros_like(temperature, dtype=exact)
    factor = scale if temperature is None else temperature[:, None, None]

    for i in _parts(chunk, bias):
        q, k, v, grad_out = (x[i].contiguous() for x in (*inputs, grad))  # (n, heads, N, D)
        if temperature is not None:
            q_inverse, k_inverse = inverse_norm(q), inverse_norm(k)
            q, k = (q * q_inverse).to(v.dtype), (k * k_inverse).to(v.dtype)
        scaled = (q * factor).to(v.dtype)
        weights = (scaled @ k.mT).to(exact).add_(_masked(bias[None], chunk, i)).softmax(-1)
        grad_logits = torch._softmax_backward_data((grad_out @ v.mT).to(exact), weights, -1, exact)
        grad_bias += grad_logits.sum(0)
        grad_logits = grad_logits.to(v.dtype)
        grad_q, grad_k = grad_logits @ k, grad_logits.mT @ scaled
        if grad_temperature is not None:
            # A unit vector cannot change along itself; for q, that part moves the temperature.
            along = (grad_q * q).sum(-1, keepdim=True, dtype=exact)
            grad_temperature += along.sum((0, 2, 3))
            grad_q = (grad_q - q * along) * q_inverse
            grad_k = (grad_k - k * (grad_k * k).sum(-1, keepdim=True, dtype=exact)) * k_inverse
        torch.mul(grad_q, factor, out=outputs[0][i])
        outputs[1][i] = grad_k
        outputs[2][i] = weights.to(v.dtype).mT @ grad_out

    grad_padding = None
    if padding is not None and chunk.gaps is None:
        grad_padding = torch.zeros_like(padding, dtype=exact)
    elif padding is not None and chunk.gaps is not None:
        grad_padding = grad_filled.flatten(0, 1).index_select(0, chunk.gaps).sum(0, dtype=exact)
    return _real(grad_filled, chunk), grad_padding, grad_bias, grad_temperature


def _fill(tokens: Tensor, chunk: Chunk, padding: Tensor | None) -> Tensor:
    """(tokens, C) -> (windows, N, C), with `padding` or zeros in the gaps."""
    if chunk.slots is not None and chunk.gaps is not None:
        filled = tokens.new_empty((len(chunk.slots) + len(chunk.gaps), tokens.shape[1]))
        filled[chunk.gaps] = 0 if padding is None else padding.to(tokens.dtype)
        tokens = filled.index_copy_(0, chunk.slots, tokens)
    return tokens.reshape(chunk.windows, -1, tokens.shape[1])


def _real(filled: Tensor, chunk: Chunk) -> Tensor:
    """Undo `_fill`."""
    tokens = filled.flatten(0, 1)
    return tokens if chunk.slots is None else tokens.index_select(0, chunk.slots)


def _parts(chunk: Chunk, bias: Tensor) -> list[slice]:
    step = max((_CPU_LOGITS if bias.is_cpu else _DEVICE_LOGITS) // bias.numel(), 1)
    return [slice(start, start + step) for start in range(0, chunk.windows, step)]


def _masked(bias: Tensor, chunk: Chunk, part: slice) -> Tensor:
    """(1, heads, N, N), or (n, heads, N, N) with the shift's mask added."""
    if chunk.regions is None:
        return bias
    return bias + windows.mask(chunk.regions[part], bias.dtype)[:, None]
