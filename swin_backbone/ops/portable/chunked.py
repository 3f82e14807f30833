"""A map as chunks of whole windows, each small enough to stay in the processor's cache.

Once its tokens are gathered, a block is local to a window. So one gather replaces pad, roll and
partition, the block runs chunk by chunk, and one scatter puts the result back. A chunk holds
only real tokens: no linear layer spends time on padding.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import windows
from ..operands import Attention
from ..reference import position_bias

_CPU_ELEMENTS = 400_000  # tokens x width in a chunk
_CPU_MIN_TOKENS = 2_000  # fewer would not repay reading the weights again
_DEVICE_TOKENS = 400_000  # a GPU wants few launches...
_MAX_WINDOWS = 32_768  # ...but its attention kernels refuse more than 65,535 windows


class Chunk(NamedTuple):
    windows: int
    tokens: Tensor  # (tokens,): their places in the flattened map
    images: Tensor  # (tokens,): the image of each
    slots: Tensor | None  # (tokens,): their places among windows x N; None without padding
    gaps: Tensor | None  # the other places, which padding fills
    regions: Tensor | None  # (windows, N); None if no window needs a mask


def plan(x: Tensor, channels: int, attention: Attention) -> tuple[Chunk, ...]:
    """The chunks of a (B, H, W, ...) map in a stage that is `channels` wide."""
    tokens = max(_CPU_ELEMENTS // channels, _CPU_MIN_TOKENS) if x.is_cpu else _DEVICE_TOKENS
    return _plan(*x.shape[:3], attention.window, attention.shift, tokens, x.device)


def dense_bias(attention: Attention) -> Tensor:
    """(heads, N, N). Never cached: EMAHook swaps weights without leaving a trace."""
    return position_bias(attention.table, relative_index(attention.window, attention.table.device))


def split(x: Tensor, chunks: Sequence[Chunk]) -> Sequence[Tensor]:
    """(B, H, W, C) -> a (tokens, C) for each chunk."""
    return _Split.apply(chunks, x)


def join(parts: Sequence[Tensor], chunks: Sequence[Chunk], size: Sequence[int]) -> Tensor:
    """Undo `split`, for a map whose (B, H, W) is `size`."""
    return _Join.apply(chunks, size, *parts)


@lru_cache(maxsize=16)
@torch.inference_mode(False)  # what is cached may be saved for backward later
def relative_index(window: int, device: torch.device) -> Tensor:
    return windows.relative_index(window).to(device)


@lru_cache(maxsize=32)  # an image size takes eight, and multi-scale training sees hundreds
@torch.inference_mode(False)
def _plan(
    batch: int, height: int, width: int, window: int, shift: int, tokens: int, device: torch.device
) -> tuple[Chunk, ...]:
    cpu = torch.device('cpu')
    numbers = torch.arange(1, batch * height * width + 1, device=cpu).view(batch, height, width, 1)
    places = windows.partition(numbers, window, shift)[..., 0] - 1  # (windows, N); -1 is padding
    regions = windows.regions(height, width, window, shift, cpu).byte().repeat(batch, 1)
    # Windows with padding or a mask go last, so that most chunks need neither.
    order = ((places < 0) | (regions > 0)).any(1).byte().argsort(stable=True)
    pieces = max(round(numbers.numel() / tokens), windows.count(len(order), _MAX_WINDOWS))

    chunks = []
    for members in order.chunk(pieces):
        flat, labels = places[members].flatten(), regions[members]
        real, padded = flat[flat >= 0], bool((flat < 0).any())
        chunks.append(
            Chunk(
                windows=len(members),
                tokens=real.to(device),
                images=(real // (height * width)).to(device),
                slots=(flat >= 0).nonzero()[:, 0].to(device) if padded else None,
                gaps=(flat < 0).nonzero()[:, 0].to(device) if padded else None,
                regions=labels.to(device) if labels.any() else None,
            )
        )
    return tuple(chunks)


# Every token is in exactly one chunk, so each of these is the other's backward. Autograd's own
# indexing would make a whole map of zeros for every chunk.


class _Split(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chunks: Sequence[Chunk], x: Tensor) -> tuple[Tensor, ...]:
        ctx.chunks, ctx.size = chunks, x.shape[:3]
        rows = x.contiguous().flatten(0, 2)
        return tuple(rows.index_select(0, chunk.tokens) for chunk in chunks)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor]:
        return None, join(grads, ctx.chunks, ctx.size)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chunks: Sequence[Chunk], size: Sequence[int], *parts: Tensor) -> Tensor:
        ctx.chunks = chunks
        x = parts[0].new_empty((*size, parts[0].shape[1]))
        for chunk, part in zip(chunks, parts):
            x.flatten(0, 2).index_copy_(0, chunk.tokens, part)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *split(grad, ctx.chunks)
