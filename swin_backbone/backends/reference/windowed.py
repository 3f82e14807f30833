"""Calling an attention module on the windows of a map, in standard operators."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ...torch_internals import is_exporting
from ..geometry import Windows, assemble, grid, mask, partition, shift_mask


def attend_in_windows(
    attend: Callable[[Tensor, Tensor | None], Tensor], x: Tensor, windows: Windows
) -> Tensor:
    """Apply `attend(tokens, mask)` to a (B, H, W, C) map, in square windows by stock's rules."""
    if is_exporting():
        return _attend_by_index(attend, x, windows)
    return assemble(attend(partition(x, windows), shift_mask(windows, x)), windows)


def _attend_by_index(
    attend: Callable[[Tensor, Tensor | None], Tensor], x: Tensor, windows: Windows
) -> Tensor:
    """The same with windows that are gathered by index, so that an export's sizes stay symbolic.

    torch.export asks of every axis whether it is 1, and keeps the answer as a condition on the
    input. `partition` has axes for the rows and columns of windows, which are 1 in the last stage
    of an image up to 224 px. Here there is one axis of windows, with a spare so that it is never 1.
    """
    batch, height, width, channels = x.shape
    (rows, columns), window, shift = grid(windows), windows.size[0], windows.shift[0]
    tokens = batch * height * width

    index = torch.arange(batch * rows * columns + 1, device=x.device)[:, None]
    position = torch.arange(window * window, device=x.device)
    down = _mod(index // columns, rows) * window + position // window + shift
    across = _mod(index, columns) * window + position % window + shift
    regions = 2 * (down >= rows * window).long() + (across >= columns * window).long()
    down, across = _mod(down, rows * window), _mod(across, columns * window)
    sources = (index // (rows * columns) * height + down) * width + across
    is_real = (down < height) & (across < width) & (sources < tokens)
    with_zeros = F.pad(x.reshape(tokens, channels), (0, 0, 0, 1))
    gathered = F.embedding(torch.where(is_real, sources, tokens), with_zeros)
    attended = attend(gathered, mask(regions, windows.masked, x.dtype) if shift else None)

    token = torch.arange(tokens, device=x.device)
    down = _mod(_mod(token // width, height) + (rows * window - shift), rows * window)
    across = _mod(_mod(token, width) + (columns * window - shift), columns * window)
    index = (token // (height * width) * rows + down // window) * columns + across // window
    places = (index * window + down % window) * window + across % window
    return F.embedding(places, attended.flatten(0, 1)).view(batch, height, width, channels)


def _mod(x: Tensor, size: int) -> Tensor:
    return x - x // size * size  # the ONNX exporter's `%` takes no symbolic size
