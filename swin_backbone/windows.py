"""The geometry of shifted windows. A map is (B, H, W, C); a window has N = M x M tokens.

Sizes are written as `count * M`, never with a remainder, so that they stay flat expressions
when they are symbolic.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

MASKED = -100.0  # stock's value, and the one that released weights were trained with


def count(length: int, size: int) -> int:
    """How many pieces of `size` cover `length`."""
    return (length + size - 1) // size


def resize(x: Tensor, height: int, width: int) -> Tensor:
    """Add zeros to a map, or cut it, at the bottom and the right."""
    return F.pad(x, (0, 0, 0, width - x.shape[2], 0, height - x.shape[1]))


def pad(x: Tensor, window: int) -> Tensor:
    """Extend a map to whole windows."""
    return resize(x, count(x.shape[1], window) * window, count(x.shape[2], window) * window)


def partition(x: Tensor, window: int, shift: int) -> Tensor:
    """Pad, shift and cut: (B, H, W, C) -> (B * windows, N, C)."""
    batch, height, width, channels = x.shape
    x = pad(x, window)
    if shift:
        x = x.roll((-shift, -shift), (1, 2))
    x = x.reshape(batch, count(height, window), window, count(width, window), window, channels)
    return x.transpose(2, 3).reshape(-1, window * window, channels)


def assemble(windows: Tensor, height: int, width: int, window: int, shift: int) -> Tensor:
    """Undo `partition`: (B * windows, N, C) -> (B, H, W, C)."""
    rows, columns, channels = count(height, window), count(width, window), windows.shape[-1]
    x = windows.reshape(-1, rows, columns, window, window, channels)
    x = x.transpose(2, 3).reshape(-1, rows * window, columns * window, channels)
    if shift:
        x = x.roll((shift, shift), (1, 2))
    return resize(x, height, width)


def regions(height: int, width: int, window: int, shift: int, device: torch.device) -> Tensor:
    """(windows, N): 2 for a token that the shift carried over the top edge, plus 1 for the left."""

    def wrapped(length: int) -> Tensor:
        padded = count(length, window) * window
        return (torch.arange(padded, device=device) + shift >= padded).long().view(-1, window)

    labels = 2 * wrapped(height)[:, None, :, None] + wrapped(width)[None, :, None, :]
    return labels.view(-1, window * window)


def mask(regions: Tensor, dtype: torch.dtype) -> Tensor:
    """(windows, N, N): keeps apart the tokens that are not neighbours in the image."""
    return (regions[:, :, None] != regions[:, None, :]).to(dtype) * MASKED


def relative_index(window: int) -> Tensor:
    """(N, N): for each query and key, the row of their offset in a ((2M - 1)², heads) table."""
    position = torch.arange(window * window)
    flat = position // window * (2 * window - 1) + position % window
    return flat[:, None] - flat[None, :] + 2 * window * (window - 1)


def log_offsets(window: int, pretrained_window: int) -> Tensor:
    """(1, 2M - 1, 2M - 1, 2): the log-spaced (dy, dx) that V2's bias MLP reads."""
    reach = max((pretrained_window or window) - 1, 1)
    steps = torch.arange(1 - window, window, dtype=torch.float32) / reach * 8
    steps = steps.sign() * torch.log2(steps.abs() + 1) / 3
    return torch.stack(torch.meshgrid(steps, steps, indexing='ij'), -1)[None]


def neighbourhoods(x: Tensor, stride: tuple[int, int]) -> Tensor:
    """The 2x2 groups that patch merging joins: (B, H, W, C) -> (B, H', W', C, 2, 2)."""
    batch, height, width, channels = x.shape
    rows, columns = count(height, stride[0]), count(width, stride[1])
    x = resize(x, (rows - 1) * stride[0] + 2, (columns - 1) * stride[1] + 2)
    if stride == (2, 2):  # the same as below, with a much quicker backward
        return x.reshape(batch, rows, 2, columns, 2, channels).permute(0, 1, 3, 5, 2, 4)
    return x.unfold(1, 2, stride[0]).unfold(2, 2, stride[1])
