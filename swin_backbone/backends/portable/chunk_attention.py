"""Attention within the windows of one chunk. Backward recomputes the probabilities."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...torch_internals import softmax_backward
from .. import geometry
from ..casts import cast
from ..geometry import Sides
from ..reference.attention import inverse_norm
from ..steps import Attention
from .chunks import Chunk, suits_cache

_CPU_LOGITS = 600_000  # logits that exist at one time
_DEVICE_LOGITS = 128_000_000
_MAX_WINDOWS = 32_768  # a GPU's attention kernels refuse more than 65,535


class ChunkAttention:
    """One pass of one step over its chunks. `backward` sums the gradients of the step's tensors."""

    def __init__(self, step: Attention, dtype: torch.dtype, bias: Tensor | None = None) -> None:
        """`bias` is that of the forward pass, if it was saved."""
        self.step, self.exact = step, torch.promote_types(dtype, torch.float32)
        self.index = _relative_index(step.windows.size, step.table.device, step.windows.table_size)
        self.heads, self.area = step.table.shape[1], geometry.volume(step.windows.size)
        if bias is None:  # never cached: EMAHook swaps weights without leaving a trace
            bias = cast(step.table, dtype).t().index_select(1, self.index)
            bias = bias.view(1, self.heads, self.area, self.area)
        self.bias = bias
        self.sums: dict[str, Tensor] = {}

    def forward(self, qkv: Tensor, chunk: Chunk) -> Tensor:
        """(tokens, 3C) -> (tokens, C)."""
        temperature, scale, outs = self.step.temperature, self.step.scale, []
        filled = _fill(qkv, chunk, self.step.padding)
        is_small = chunk.regions is None and chunk.windows <= _MAX_WINDOWS
        for part, regions in [(filled, None)] if is_small else self._parts(chunk, filled):
            q, k, v = self._by_head(part).unbind()
            if temperature is not None:
                q = cast(q * (inverse_norm(q) * temperature.view(-1, 1, 1)), v.dtype)
                k, scale = cast(k * inverse_norm(k), v.dtype), 1.0
            out = F.scaled_dot_product_attention(q, k, v, self._masked(regions), scale=scale)
            outs.append(out.transpose(1, 2).reshape(-1, qkv.shape[1] // 3))
        return _real(outs[0] if len(outs) == 1 else torch.cat(outs), chunk)

    def backward(self, grad: Tensor, qkv: Tensor, chunk: Chunk) -> Tensor:
        """The gradient of `qkv`. That of the padding is summed."""
        grad_filled = self._backward_filled(grad, qkv, chunk)
        if self.step.padding is not None and chunk.gaps is not None:
            self._add('padding', grad_filled.index_select(0, chunk.gaps).sum(0, dtype=self.exact))
        return _real(grad_filled, chunk)

    def backward_with_sum(self, grad: Tensor, qkv: Tensor, chunk: Chunk) -> tuple[Tensor, Tensor]:
        """The gradient of `qkv`, and that of a bias which is also the padding."""
        grad_filled = self._backward_filled(grad, qkv, chunk)
        self.sums['padding'] = grad_filled.sum(0, dtype=self.exact)
        return _real(grad_filled, chunk), self.sums['padding']

    def gradients(self) -> Attention:
        table, _, padding = self.step[:3]
        grad_table = table.new_zeros(table.shape, dtype=self.exact)
        grad_table.index_add_(0, self.index, self.sums['bias'].t())
        if padding is not None and 'padding' not in self.sums:
            self.sums['padding'] = torch.zeros_like(padding, dtype=self.exact)
        sums = self.sums
        return Attention(grad_table, sums.get('temperature'), sums.get('padding'), *self.step[3:])

    def _backward_filled(self, grad: Tensor, qkv: Tensor, chunk: Chunk) -> Tensor:
        filled = _fill(qkv, chunk, self.step.padding)
        grad_filled = torch.empty_like(filled)
        for *part, regions in self._parts(chunk, filled, _fill(grad, chunk, None), grad_filled):
            self._backward_part(*part, regions)  # type: ignore[call-arg]
        return grad_filled

    def _backward_part(self, qkv: Tensor, grad: Tensor, to: Tensor, regions: Tensor | None) -> None:
        heads, area, temperature = self.heads, self.area, self.step.temperature
        width, windows, dtype = grad.shape[1] // heads, grad.shape[0] // area, qkv.dtype
        inputs = self._by_head(qkv).reshape(3, -1, area, width)
        grads = inputs.new_empty(inputs.shape)
        (q, k, v), (grad_q, grad_k, grad_v) = inputs.unbind(), grads.unbind()  # (n x heads, N, D)
        grad = grad.view(-1, area, heads, width).transpose(1, 2).reshape(q.shape)
        factor: Any = self.step.scale
        if temperature is not None:
            factor = temperature.repeat(windows).view(-1, 1, 1)
            q_inverse, k_inverse = inverse_norm(q), inverse_norm(k)
            q, k = cast(q * q_inverse, dtype), cast(k * k_inverse, dtype)
        scaled = cast(q * factor, dtype)
        logits = scaled.bmm(k.mT)
        logits.view(-1, heads, area, area).add_(self._masked(regions))
        weights = logits.softmax(-1)  # in 16 bits, it and its backward still work in fp32 within
        del logits
        grad_logits = softmax_backward(grad.bmm(v.mT), weights, -1, dtype)
        self._add('bias', grad_logits.view(windows, heads, -1).sum(0, dtype=self.exact))
        torch.bmm(grad_logits, k, out=grad_q)
        torch.bmm(grad_logits.mT, scaled, out=grad_k)
        torch.bmm(weights.mT, grad, out=grad_v)
        if temperature is None:
            grad_q.mul_(factor)
        else:  # a unit vector cannot change along itself; for q, that part moves the temperature
            along = (grad_q * q).sum(-1, keepdim=True, dtype=self.exact)
            self._add('temperature', along.view(windows, heads, -1).sum((0, 2)))
            torch.mul(grad_q - q * along, q_inverse * factor, out=grad_q)
            along = (grad_k * k).sum(-1, keepdim=True, dtype=self.exact)
            torch.mul(grad_k - k * along, k_inverse, out=grad_k)
        self._by_head(to).copy_(grads.view(3, windows, heads, area, width))

    def _by_head(self, qkv: Tensor) -> Tensor:
        """(windows x N, 3C) as (3, windows, heads, N, D)."""
        shape = (-1, self.area, 3, self.heads, qkv.shape[1] // (3 * self.heads))
        return qkv.view(shape).permute(2, 0, 3, 1, 4)

    def _add(self, name: str, term: Tensor) -> None:
        self.sums[name] = self.sums[name].add_(term) if name in self.sums else term

    def _parts(self, chunk: Chunk, *filled: Tensor) -> Iterable[Any]:
        """Each of `filled` and the regions, cut so that not too many logits exist at one time."""
        logits = _CPU_LOGITS if suits_cache(self.bias) else _DEVICE_LOGITS
        windows = min(max(logits // self.bias.numel(), 1), _MAX_WINDOWS)
        if chunk.windows <= windows:
            return [(*filled, chunk.regions)]
        regions = repeat(None) if chunk.regions is None else chunk.regions.split(windows)
        return zip(*(x.split(windows * self.area) for x in filled), regions)

    def _masked(self, regions: Tensor | None) -> Tensor:
        """(1, heads, N, N), or (n, heads, N, N) with the shift's mask added."""
        if regions is None:
            return self.bias
        is_apart = regions.view(-1, 1, self.area, 1) != regions.view(-1, 1, 1, self.area)
        lowest = torch.finfo(self.bias.dtype).min / 2  # 0 times infinity would be NaN
        return torch.add(self.bias, is_apart, alpha=max(self.step.windows.masked, lowest))


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _relative_index(size: Sides, device: torch.device, table_size: Sides | None) -> Tensor:
    return geometry.relative_index(size, device, table_size).flatten()


def _fill(tokens: Tensor, chunk: Chunk, padding: Tensor | None) -> Tensor:
    """(tokens, C) -> (windows x N, C), with `padding` or zeros in the gaps."""
    if chunk.slots is None:
        return tokens.contiguous()
    gaps = 0 if chunk.gaps is None else chunk.gaps.shape[0]
    filled = tokens.new_empty((tokens.shape[0] + gaps, tokens.shape[1]))
    if chunk.gaps is not None and padding is None:
        filled.index_fill_(0, chunk.gaps, 0)
    elif chunk.gaps is not None and padding is not None:
        filled.index_copy_(0, chunk.gaps, cast(padding, tokens.dtype).expand(gaps, -1))
    return filled.index_copy_(0, chunk.slots, tokens)


def _real(filled: Tensor, chunk: Chunk) -> Tensor:
    """Undo `_fill`."""
    return filled if chunk.slots is None else filled.index_select(0, chunk.slots)
