"""A map as chunks of tokens, each small enough to stay in the processor's cache.

For attention a chunk is whole windows, so one gather replaces pad, roll and partition. It holds
only real tokens: no linear layer spends time on padding. A GPU gets the map as one chunk.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from .. import geometry
from ..geometry import Windows, volume
from ..steps import Attention

_ELEMENTS = 400_000  # tokens x width in a chunk
_MIN_TOKENS = 2_048  # fewer would not repay reading the weights again


class Chunk(NamedTuple):
    """Some of a map's tokens, and for attention where they lie in their windows."""

    tokens: Tensor | slice  # their places in the flattened map
    windows: int = 0
    slots: Tensor | None = None  # (tokens,): their places among windows x N; None if in order
    gaps: Tensor | None = None  # the other places, which padding fills
    regions: Tensor | None = None  # (windows, N); None without a mask

    def take(self, x: Tensor) -> Tensor:
        """The chunk's (tokens, C) of a contiguous (..., C)."""
        rows = x.view(-1, x.shape[-1])
        if isinstance(self.tokens, slice):
            return rows[self.tokens]
        return rows.index_select(0, self.tokens)

    def put(self, x: Tensor, rows: Tensor) -> None:
        if isinstance(self.tokens, slice):
            self.take(x).copy_(rows)
        else:
            x.view(-1, x.shape[-1]).index_copy_(0, self.tokens, rows.to(x.dtype))

    def place(self, x: Tensor) -> Tensor | None:
        """The chunk's rows of `x`, if a result can be written straight into them."""
        return self.take(x) if isinstance(self.tokens, slice) else None


def plan(x: Tensor, width: int, attention: Attention | None) -> Sequence[Chunk]:
    """The chunks of `x`, in a stage that is `width` wide."""
    if attention is not None and not suits_cache(x):
        return (whole_map(x, attention),)
    total = x.numel() // x.shape[-1]
    each = max(1 << (_ELEMENTS // width).bit_length() >> 1, _MIN_TOKENS)
    if attention is None:
        return [Chunk(slice(start, start + each)) for start in range(0, total, each)]
    return _cached_chunks(*_layout(total, attention.windows, attention.is_cut), each)


def whole_map(x: Tensor, attention: Attention) -> Chunk:
    """The map as one chunk. It is made on the device, so that a new size waits for no copy."""
    return _whole_map(x.numel() // x.shape[-1], attention.windows, attention.is_cut, x.device)


def suits_cache(x: Tensor) -> bool:
    """Whether to work on `x` in small pieces, as suits a CPU. A GPU wants few launches."""
    return x.is_cpu


def _layout(tokens: int, windows: Windows, is_cut: bool) -> tuple[int, Windows, bool]:
    if is_cut:  # the padding is among the tokens
        windows = windows._replace(extent=geometry.padded_extent(windows))
    return tokens // volume(windows.extent), windows, is_cut


@lru_cache(maxsize=32)  # an image size takes eight, and multi-scale training sees hundreds
@torch.inference_mode(False)  # what is cached may be used in training later
def _cached_chunks(batch: int, windows: Windows, is_cut: bool, tokens: int) -> tuple[Chunk, ...]:
    regions = geometry.regions(windows, 'cpu').byte().repeat(batch, 1)
    numbers = torch.arange(1, batch * volume(windows.extent) + 1, device='cpu')
    if not is_cut:
        numbers = geometry.partition(numbers.view(batch, *windows.extent, 1), windows)
    places = numbers.view(regions.shape) - 1  # (windows, N); -1 is padding
    # Windows with padding or a mask go last, so that most chunks need neither.
    order = ((places < 0) | (regions > 0)).any(1).byte().argsort(stable=True)

    chunks = []
    for members in order.split(max(tokens // places.shape[1], 1)):
        flat, labels = places[members].flatten(), regions[members]
        is_padded = bool((flat < 0).any())
        chunks.append(
            Chunk(
                tokens=flat[flat >= 0],
                windows=len(members),
                slots=(flat >= 0).nonzero()[:, 0] if is_padded else None,
                gaps=(flat < 0).nonzero()[:, 0] if is_padded else None,
                regions=labels if labels.any() else None,
            )
        )
    return tuple(chunks)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _whole_map(tokens: int, windows: Windows, is_cut: bool, device: torch.device) -> Chunk:
    batch, windows, _ = _layout(tokens, windows, is_cut)
    count, area, regions = batch * volume(geometry.grid(windows)), volume(windows.size), None
    if geometry.is_shifted(windows):
        regions = geometry.regions(windows, device).byte().repeat(batch, 1)
    if is_cut:
        return Chunk(slice(None), count, regions=regions)
    places = torch.arange(count * area, device=device).view(count, area, 1)
    slots, margins = geometry.padded_map(places, windows), []
    for axis, length in enumerate(windows.extent, 1):
        if length < slots.shape[axis]:
            slots, margin = slots.tensor_split([length], axis)
            margins.append(margin.flatten())
    if windows.shifts_first:
        slots = slots.roll(windows.shift, tuple(range(1, slots.dim() - 1)))
    gaps = torch.cat(margins) if margins else None
    return Chunk(slice(None), count, slots.flatten(), gaps, regions)
