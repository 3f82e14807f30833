"""The stem: an image becomes a map of tokens."""

from __future__ import annotations

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from ..backends import Patches
from ..backends.geometry import Pair, ceil_div
from ..fusion import Engine, Fusable, LeftUnfused, NotFusable, eligibility
from ..torch_internals import is_compiling


class PatchEmbed(Fusable):
    """(B, channels, H, W) -> (B, H / patch, W / patch, C), with sizes rounded up."""

    def __init__(
        self, *, channels: int, width: int, patch: Pair, norm: Callable[[int], nn.Module] | None
    ) -> None:
        super().__init__()
        self.patch = patch
        self.projection = nn.Conv2d(channels, width, patch, stride=patch)
        self.norm = norm(width) if norm else None

    def forward(self, image: Tensor) -> Tensor:
        return Engine(self.backend).run_part(
            image.permute(0, 2, 3, 1), 'the stem', self._read, lambda _: self._call_modules(image)
        )

    def _call_modules(self, image: Tensor) -> Tensor:
        below = ceil_div(image.shape[2], self.patch[0]) * self.patch[0] - image.shape[2]
        right = ceil_div(image.shape[3], self.patch[1]) * self.patch[1] - image.shape[3]
        x = self.projection(F.pad(image, (0, right, 0, below))).permute(0, 2, 3, 1)
        return x if self.norm is None else self.norm(x)

    def _read(self, x: Tensor) -> Patches:
        if self.norm is None and not is_compiling():
            raise LeftUnfused("the dropout that follows draws in the convolution's layout")
        # As a linear layer also for torch.compile: one convolution makes Inductor restride every
        # map near it, which in training ties the graph to one image size.
        linear = eligibility.patch_projection(self, 'projection', self.patch)
        if x.shape[3] != self.projection.in_channels:
            raise NotFusable('the image has another number of channels')
        norm = None if self.norm is None else eligibility.norm(self, 'norm', is_after=True)
        return Patches(norm, linear, self.patch)
