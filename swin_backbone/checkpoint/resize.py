"""Carrying a tensor over to another window, image size or number of channels."""

from __future__ import annotations

import math

import torch.nn.functional as F
from torch import Tensor


def square_grid(rows: int) -> tuple[int, int] | None:
    side = math.isqrt(rows)
    return (side, side) if side * side == rows else None


def resize_grid(rows: Tensor, old: tuple[int, int], new: tuple[int, int]) -> Tensor:
    """(old H x W, C) -> (new H x W, C). Bicubic, as in stock and the authors' code."""
    image = rows.float().t().reshape(1, -1, *old)
    return F.interpolate(image, new, mode='bicubic').flatten(2)[0].t()


def adapt_stem(weight: Tensor, channels: int) -> Tensor:
    """(C, old, patch, patch) -> (C, channels, patch, patch), with about the same response."""
    old = weight.shape[1]
    if channels == 1:
        return weight.float().sum(1, keepdim=True)
    return weight.float()[:, [i % old for i in range(channels)]] * (old / channels)
