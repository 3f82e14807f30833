"""Attention within the windows of one chunk. Backward recomputes the probabilities."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...torch_internals import softmax_backward
from .. import geometry
from ..geometry import Sides
from ..reference.attention import inverse_norm, join_heads, position_bias, split_heads
from ..steps import Attention
from .chunks import Chunk, suits_cache

_CPU_LOGITS = 600_000  # logits that exist at one time
_DEVICE_LOGITS = 128_000_000
_MAX_WINDOWS = 32_768  # a GPU's attention kernels refuse more than 65,535


class ChunkAttention:
    """One pass of one step over its chunks. `backward` sums the gradients of the step's tensors."""

    def __init__(self, step: Attention, dtype: torch.dtype) -> None:
        self.step, self.exact = step, torch.promote_types(dtype, torch.float32)
        self.index = _relative_index(step.windows.size, step.table.device, step.windows.table_size)
        # (heads, N, N). Never cached: EMAHook swaps weights without leaving a trace.
        self.bias = position_bias(step.table.detach().to(dtype), self.index)
        self.sums: dict[str, Tensor] = {}

    def forward(self, qkv: Tensor, chunk: Chunk) -> Tensor:
        """(tokens, 3C) -> (tokens, C)."""
        temperature, scale = self.step.temperature, self.step.scale
        q, k, v = split_heads(_fill(qkv, chunk, self.step.padding), len(self.bias))
        if temperature is not None:
            q = (q * (inverse_norm(q) * temperature[:, None, None])).to(v.dtype)
            k, scale = (k * inverse_norm(k)).to(v.dtype), 1.0
        is_small = chunk.regions is None and chunk.windows <= _MAX_WINDOWS
        outs = [
            join_heads(
                F.scaled_dot_product_attention(
                    q[i], k[i], v[i], self._masked(chunk, i), scale=scale
                )
            )
            for i in ([slice(None)] if is_small else self._parts(chunk))
        ]
        return _real(outs[0] if len(outs) == 1 else torch.cat(outs), chunk)

    def backward(self, grad: Tensor, qkv: Tensor, chunk: Chunk) -> Tensor:
        """The gradient of `qkv`."""
        heads, temperature = len(self.bias), self.step.temperature
        filled = _fill(qkv, chunk, self.step.padding)
        grad_filled = torch.empty_like(filled)
        inputs, outputs = split_heads(filled, heads), split_heads(grad_filled, heads)
        grad = _fill(grad, chunk, None).unflatten(2, (heads, -1)).transpose(1, 2)
        factor = self.step.scale if temperature is None else temperature[:, None, None]

        for i in self._parts(chunk):
            q, k, v, grad_out = (x[i].contiguous() for x in (*inputs, grad))  # (n, heads, N, D)
            if temperature is not None:
                q_inverse, k_inverse = inverse_norm(q), inverse_norm(k)
                q, k = (q * q_inverse).to(v.dtype), (k * k_inverse).to(v.dtype)
            scaled = (q * factor).to(v.dtype)
            # In 16 bits, torch's softmax and its backward still work in fp32 within.
            weights = (scaled @ k.mT).add_(self._masked(chunk, i)).softmax(-1)
            grad_logits = softmax_backward(grad_out @ v.mT, weights, -1, weights.dtype)
            self._add('bias', grad_logits.sum(0, dtype=self.exact))
            grad_q, grad_k = grad_logits @ k, grad_logits.mT @ scaled
            if temperature is not None:
                # A unit vector cannot change along itself; for q, that part moves the temperature.
                along = (grad_q * q).sum(-1, keepdim=True, dtype=self.exact)
                self._add('temperature', along.sum((0, 2, 3)))
                grad_q = (grad_q - q * along) * q_inverse
                along = (grad_k * k).sum(-1, keepdim=True, dtype=self.exact)
                grad_k = (grad_k - k * along) * k_inverse
            torch.mul(grad_q, factor, out=outputs[0][i])
            outputs[1][i] = grad_k
            outputs[2][i] = weights.mT @ grad_out

        if self.step.padding is not None and chunk.gaps is not None:
            in_gaps = grad_filled.flatten(0, 1).index_select(0, chunk.gaps)
            self._add('padding', in_gaps.sum(0, dtype=self.exact))
        return _real(grad_filled, chunk)

    def gradients(self) -> Attention:
        table, _, padding = self.step[:3]
        grad_table = table.new_zeros(table.shape, dtype=self.exact)
        grad_table.index_add_(0, self.index.flatten(), self.sums['bias'].flatten(1).t())
        if padding is not None and 'padding' not in self.sums:
            self.sums['padding'] = torch.zeros_like(padding, dtype=self.exact)
        others: dict[str, Any] = {name: self.sums.get(name) for name in ('temperature', 'padding')}
        return self.step._replace(table=grad_table, **others)

    def _add(self, name: str, term: Tensor) -> None:
        self.sums[name] = self.sums[name].add_(term) if name in self.sums else term

    def _parts(self, chunk: Chunk) -> list[slice]:
        logits = _CPU_LOGITS if suits_cache(self.bias) else _DEVICE_LOGITS
        step = min(max(logits // self.bias.numel(), 1), _MAX_WINDOWS)
        return [slice(start, start + step) for start in range(0, chunk.windows, step)]

    def _masked(self, chunk: Chunk, part: slice) -> Tensor:
        """(1, heads, N, N), or (n, heads, N, N) with the shift's mask added."""
        if chunk.regions is None:
            return self.bias[None]
        regions = chunk.regions
        if len(regions) < chunk.windows:
            regions = regions.repeat(chunk.windows // len(regions), 1)
        is_apart = regions[part, None, :, None] != regions[part, None, None, :]
        lowest = torch.finfo(self.bias.dtype).min / 2  # 0 times infinity would be NaN
        return torch.add(self.bias, is_apart, alpha=max(self.step.windows.masked, lowest))


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _relative_index(size: Sides, device: torch.device, table_size: Sides | None) -> Tensor:
    return geometry.relative_index(size, device, table_size)


def _fill(tokens: Tensor, chunk: Chunk, padding: Tensor | None) -> Tensor:
    """(tokens, C) -> (windows, N, C), with `padding` or zeros in the gaps."""
    if chunk.slots is not None:
        gaps = 0 if chunk.gaps is None else len(chunk.gaps)
        filled = tokens.new_empty((len(tokens) + gaps, tokens.shape[1]))
        if chunk.gaps is not None and padding is None:
            filled.index_fill_(0, chunk.gaps, 0)
        elif chunk.gaps is not None and padding is not None:
            filled.index_copy_(0, chunk.gaps, padding.to(tokens.dtype).expand(gaps, -1))
        tokens = filled.index_copy_(0, chunk.slots, tokens)
    return tokens.reshape(chunk.windows, -1, tokens.shape[1])


def _real(filled: Tensor, chunk: Chunk) -> Tensor:
    """Undo `_fill`."""
    tokens = filled.flatten(0, 1)
    return tokens if chunk.slots is None else tokens.index_select(0, chunk.slots)
