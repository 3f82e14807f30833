"""The geometry of shifted windows, along any number of axes.

A map is (B, *extent, C): an image's is (B, H, W, C), and a volume's or a video's (B, D, H, W, C).
A window has N tokens.

Sizes are written as `ceil_div(...) * M`, never with a remainder, so that they stay flat
expressions when they are symbolic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..torch_internals import is_compiling

Pair = tuple[int, int]  # down, then across
Sides = tuple[int, ...]  # a length for each axis of a map


class Windows(NamedTuple):
    """How one block cuts one map. Libraries differ in their rules, so the caller supplies this.

    Args:
        extent: The map's sides, before any padding.
        size: A window's sides.
        shift: How far the map is rolled towards the start of each axis. Less than `size`.
        shifts_first: Roll and then pad, as timm does. The others pad and then roll.
        masked: What is added to a logit across a seam of the roll. Most weights are trained
            with -100. It may be minus infinity.
        table_size: The larger window that the bias table was made for, if this one has shrunk to
            fit its map. Its N tokens then take the biases of that window's first N, as in MONAI.
    """

    extent: Sides
    size: Sides
    shift: Sides
    shifts_first: bool = False
    # An int: torch.compile makes a float symbolic, and then fails to share it among checkpoints.
    masked: float = -100
    table_size: Sides | None = None


def ceil_div(length: int, size: int) -> int:
    return (length + size - 1) // size


def volume(sides: Sequence[int]) -> int:
    """The product of `sides`. Unlike `math.prod`, every tracer follows it."""
    product = sides[0]
    for side in sides[1:]:
        product = product * side
    return product


def grid(windows: Windows) -> Sides:
    """How many windows lie along each axis."""
    return tuple([ceil_div(length, side) for length, side in zip(windows.extent, windows.size)])


def padded_extent(windows: Windows) -> Sides:
    """The map's sides once it is padded to whole windows."""
    return tuple([count * side for count, side in zip(grid(windows), windows.size)])


def is_shifted(windows: Windows) -> bool:
    return any([shift > 0 for shift in windows.shift])


def resize(x: Tensor, *extent: int) -> Tensor:
    """Add zeros to a map, or cut it, at the end of each axis."""
    margins = [0, 0]
    for axis in range(len(extent), 0, -1):
        margins += [0, extent[axis - 1] - x.shape[axis]]
    return F.pad(x, margins)


def partition(x: Tensor, windows: Windows) -> Tensor:
    """Pad, shift and cut: (B, *extent, C) -> (B * windows, N, C)."""
    axes, channels = len(windows.size), x.shape[-1]
    if windows.shifts_first:
        x = resize(_roll(x, windows, -1), *padded_extent(windows))
    else:
        x = _roll(resize(x, *padded_extent(windows)), windows, -1)
    # For two axes: (B, rows, down, columns, across, C) -> (B, rows, columns, down, across, C)
    x = x.reshape(-1, *_interleaved(grid(windows), windows.size), channels)
    x = x.permute(0, *range(1, 2 * axes, 2), *range(2, 2 * axes + 1, 2), 2 * axes + 1)
    return x.reshape(-1, volume(windows.size), channels)


def assemble(tokens: Tensor, windows: Windows) -> Tensor:
    """Undo `partition`: (B * windows, N, C) -> (B, *extent, C)."""
    x = resize(padded_map(tokens, windows), *windows.extent)
    return _roll(x, windows, 1) if windows.shifts_first else x


def padded_map(tokens: Tensor, windows: Windows) -> Tensor:
    """Undo `partition` as far as the padding, which is then at the end of each axis."""
    axes, channels = len(windows.size), tokens.shape[2]
    order = _interleaved(range(1, axes + 1), range(axes + 1, 2 * axes + 1))
    x = tokens.reshape(-1, *grid(windows), *windows.size, channels).permute(0, *order, 2 * axes + 1)
    x = x.reshape(-1, *padded_extent(windows), channels)
    return x if windows.shifts_first else _roll(x, windows, 1)


def _interleaved(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [number for pair in zip(first, second) for number in pair]


def _roll(x: Tensor, windows: Windows, sign: int) -> Tensor:
    if not is_shifted(windows):
        return x
    return x.roll([sign * shift for shift in windows.shift], list(range(1, len(windows.size) + 1)))


def _arange(start: int, end: int, device: Any) -> Tensor:
    return torch.arange(start, end, device=device)


torch.fx.wrap('_arange')  # older versions of torch take no traced value for a device


def regions(windows: Windows, device: Any) -> Tensor:
    """(windows, N): a bit for each axis, set if the shift carried the token over that axis's start.

    The last axis has the lowest bit.
    """

    def wrapped(count: int, size: int, shift: int) -> Tensor:
        is_over = _arange(0, count * size, device) >= count * size - shift
        return is_over.long().view(-1, size)

    labels, *others = [wrapped(*axis) for axis in zip(grid(windows), windows.size, windows.shift)]
    for axis, along in enumerate(others, 2):
        labels = 2 * labels[:, None, :, None] + along[None, :, None, :]
        labels = labels.view(-1, volume(windows.size[:axis]))
    return labels


def mask(regions: Tensor, masked: float, dtype: torch.dtype) -> Tensor:
    """(windows, N, N): keeps apart the tokens that are not neighbours in the image."""
    is_apart = regions[:, :, None] != regions[:, None, :]
    return is_apart.to(dtype).masked_fill(is_apart, masked)


def shift_mask(windows: Windows, like: Tensor) -> Tensor | None:
    """The `mask` of one image, on the device and in the dtype of `like`. None without a shift."""
    if not is_shifted(windows):
        return None
    return mask(regions(windows, like.device), windows.masked, like.dtype)


def table_rows(size: Sides) -> int:
    """How many offsets there are between a query and a key."""
    return volume([2 * side - 1 for side in size])


def relative_index(size: Sides, device: Any, table_size: Sides | None = None) -> Tensor:
    """(N, N): for each query and key, the row of their offset in a bias table.

    `table_size` is as in `Windows`.
    """
    whole = table_size or size
    places = _arange(0, whole[0], device)
    for side in whole[1:]:
        places = (places[:, None] * (2 * side - 1) + _arange(0, side, device)[None, :]).reshape(-1)
    if table_size:
        places = places[: volume(size)]
    return places[:, None] - places[None, :] + table_rows(whole) // 2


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
