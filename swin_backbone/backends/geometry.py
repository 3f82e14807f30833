"""The geometry of shifted windows. A map is (B, H, W, C); a window has N tokens.

Sizes are written as `ceil_div(...) * M`, never with a remainder, so that they stay flat
expressions when they are symbolic.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..torch_internals import is_compiling

Pair = tuple[int, int]  # down, then across


class Windows(NamedTuple):
    """How one block cuts one map. Libraries differ in their rules, so the caller supplies this.

    Args:
        height, width: The map's, before any padding.
        size: A window's.
        shift: How far the map is rolled up and to the left. Less than `size`.
        shifts_first: Roll and then pad, as timm does. The others pad and then roll.
        masked: What is added to a logit across a seam of the roll. Weights are trained with -100.
    """

    height: int
    width: int
    size: Pair
    shift: Pair = (0, 0)
    shifts_first: bool = False
    # An int: torch.compile makes a float symbolic, and then fails to share it among checkpoints.
    masked: float = -100


def ceil_div(length: int, size: int) -> int:
    return (length + size - 1) // size


def grid(windows: Windows) -> Pair:
    """The rows and columns of windows."""
    return ceil_div(windows.height, windows.size[0]), ceil_div(windows.width, windows.size[1])


def is_shifted(windows: Windows) -> bool:
    return windows.shift[0] > 0 or windows.shift[1] > 0


def resize(x: Tensor, height: int, width: int) -> Tensor:
    """Add zeros to a map, or cut it, at the bottom and the right."""
    return F.pad(x, (0, 0, 0, width - x.shape[2], 0, height - x.shape[1]))


def partition(x: Tensor, windows: Windows) -> Tensor:
    """Pad, shift and cut: (B, H, W, C) -> (B * windows, N, C)."""
    (rows, columns), (down, across), channels = grid(windows), windows.size, x.shape[3]
    if windows.shifts_first:
        x = resize(_roll(x, windows, -1), rows * down, columns * across)
    else:
        x = _roll(resize(x, rows * down, columns * across), windows, -1)
    x = x.reshape(-1, rows, down, columns, across, channels)
    return x.transpose(2, 3).reshape(-1, down * across, channels)


def assemble(tokens: Tensor, windows: Windows) -> Tensor:
    """Undo `partition`: (B * windows, N, C) -> (B, H, W, C)."""
    x = resize(padded_map(tokens, windows), windows.height, windows.width)
    return _roll(x, windows, 1) if windows.shifts_first else x


def padded_map(tokens: Tensor, windows: Windows) -> Tensor:
    """Undo `partition` as far as the padding, which is then at the bottom and the right."""
    (rows, columns), (down, across), channels = grid(windows), windows.size, tokens.shape[2]
    x = tokens.reshape(-1, rows, columns, down, across, channels)
    x = x.transpose(2, 3).reshape(-1, rows * down, columns * across, channels)
    return x if windows.shifts_first else _roll(x, windows, 1)


def _roll(x: Tensor, windows: Windows, sign: int) -> Tensor:
    down, across = windows.shift
    return x.roll((sign * down, sign * across), (1, 2)) if is_shifted(windows) else x


def _arange(start: int, end: int, device: Any) -> Tensor:
    return torch.arange(start, end, device=device)


torch.fx.wrap('_arange')  # older versions of torch take no traced value for a device


def regions(windows: Windows, device: Any) -> Tensor:
    """(windows, N): 2 for a token that the shift carried over the top edge, plus 1 for the left."""

    def wrapped(count: int, size: int, shift: int) -> Tensor:
        is_over = _arange(0, count * size, device) >= count * size - shift
        return is_over.long().view(-1, size)

    down, across = (wrapped(*axis) for axis in zip(grid(windows), windows.size, windows.shift))
    labels = 2 * down[:, None, :, None] + across[None, :, None, :]
    return labels.view(-1, windows.size[0] * windows.size[1])


def mask(regions: Tensor, masked: float, dtype: torch.dtype) -> Tensor:
    """(windows, N, N): keeps apart the tokens that are not neighbours in the image."""
    return (regions[:, :, None] != regions[:, None, :]).to(dtype) * masked


def shift_mask(windows: Windows, like: Tensor) -> Tensor | None:
    """The `mask` of one image, on the device and in the dtype of `like`. None without a shift."""
    if not is_shifted(windows):
        return None
    return mask(regions(windows, like.device), windows.masked, like.dtype)


def table_rows(size: Pair) -> int:
    """How many offsets there are between a query and a key."""
    return (2 * size[0] - 1) * (2 * size[1] - 1)


def relative_index(size: Pair, device: Any) -> Tensor:
    """(N, N): for each query and key, the row of their offset in a bias table."""
    down, across = (_arange(0, side, device) for side in size)
    flat = (down[:, None] * (2 * size[1] - 1) + across[None, :]).reshape(-1)
    return flat[:, None] - flat[None, :] + table_rows(size) // 2


def log_offsets(window: int, pretrained_window: int, device: Any) -> Tensor:
    """(1, 2M - 1, 2M - 1, 2): the log-spaced (dy, dx) that V2's bias MLP reads."""
    reach, side = max((pretrained_window or window) - 1, 1), 2 * window - 1
    steps = _arange(1 - window, window, device).float() / reach * 8
    steps = steps.sign() * torch.log2(steps.abs() + 1) / 3
    return torch.stack([steps[:, None].expand(side, side), steps.expand(side, side)], 2)[None]


def cut_patches(x: Tensor, size: Pair, channels_last: bool) -> Tensor:
    """Pad and group: (B, H, W, C) -> (B, H', W', C, dy, dx), or (B, H', W', dx, dy, C). A view."""
    rows, columns = ceil_div(x.shape[1], size[0]), ceil_div(x.shape[2], size[1])
    is_symbolic = is_compiling() or not isinstance(rows, int)
    if is_symbolic or (rows * size[0], columns * size[1]) != x.shape[1:3]:
        x = resize(x, rows * size[0], columns * size[1])  # copies, even where it adds nothing
    x = x.reshape(-1, rows, size[0], columns, size[1], x.shape[3])
    return x.permute(0, 1, 3, 4, 2, 5) if channels_last else x.permute(0, 1, 3, 5, 2, 4)
