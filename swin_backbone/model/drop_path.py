"""Stochastic depth."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .. import backends
from ..backends import reference


class DropPath(nn.Module):
    """Drops a branch for whole images, with the same draws as mmcv's."""

    def __init__(self, drop_prob: float) -> None:
        super().__init__()
        self.drop_prob = drop_prob

    def forward(self, x: Tensor) -> Tensor:
        return reference.dropped(x, self.draw(x, x.dtype))

    def draw(self, x: Tensor, dtype: torch.dtype) -> backends.DropPath | None:
        """Choose the images of `x` that keep a branch in `dtype`. None if all are sure to."""
        if not (self.training and self.drop_prob):
            return None
        keep = 1 - self.drop_prob
        kept = _uniform(x, dtype).add_(keep).floor_()
        return backends.DropPath(kept, 1 / (keep or 1))


def _uniform(x: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.rand(x.shape[:1], dtype=dtype, device=x.device)


torch.fx.wrap('_uniform')  # older versions of torch take no traced value for a device
