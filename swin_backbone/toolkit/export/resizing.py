"""OpenCV's bilinear resizing of 8-bit images, as operations that can be traced.

OpenCV computes in fixed point. So does this, in whole numbers that fp32 holds exactly. Every
runtime then gives the pixels that the model was trained on. After a runtime's own `Resize`, exact
halves would round either way, and some sizes make enough of them to change the scores.
"""

from __future__ import annotations

import torch
from torch import Tensor

_ONE = 2048  # the sum of two neighbours' weights


def resize_bytes(image: Tensor, old_size: Tensor, size: Tensor) -> Tensor:
    """Return (H, W, bands) at the (height, width) `size`. Both hold floats that are 0 to 255."""
    rows, columns = _neighbours(old_size[0], size[0]), _neighbours(old_size[1], size[1])
    shares = []
    for row_indices, row_weights in rows:
        lines = image.index_select(0, row_indices)
        left, right = (lines.index_select(1, at) * weights[:, None] for at, weights in columns)
        shares.append(_high_half(row_weights[:, None, None], ((left + right) / 16).floor()))
    return ((shares[0] + shares[1] + 2) / 4).floor()


def _neighbours(old_length: Tensor, length: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return the indices and the weights of the old pixels before and after each new one.

    Whole pixels are counted in integers: a runtime may divide floats inexactly, or in bf16.
    """
    unit = 2 * length
    odd = 2 * torch.arange(length) + 1  # type: ignore[call-overload]
    numerators = odd * old_length + length  # of the positions plus one, which are never negative
    after = torch.div(numerators, unit, rounding_mode='trunc')
    fractions = (numerators - after * unit).float() / unit.float()
    before = (after - 1).float()
    fractions = (before + fractions) - before  # rounded, as OpenCV's positions in fp32 are
    weights = (fractions.clamp(0, 1) * _ONE).round()
    first, second = (after - 1).clamp(min=0), torch.minimum(after, old_length - 1)
    return [(first, _ONE - weights), (second, weights)]


def _high_half(a: Tensor, b: Tensor) -> Tensor:
    """Return `a * b >> 16`, a byte of `b` at a time, since the product is too large for fp32."""
    high = (b / 256).floor()
    low = b - high * 256
    return ((a * high + (a * low / 256).floor()) / 256).floor()
