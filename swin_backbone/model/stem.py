"""The stem: an image becomes a map of tokens."""

from __future__ import annotations

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from ..backends import Patches
from ..backends.geometry import Pair, ceil_div
from ..torch_internals import is_compiling
from . import eligibility
from .fusion import Fusable, Part, run_part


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
        def call(_: Tensor) -> Tensor:
            below = ceil_div(image.shape[2], self.patch[0]) * self.patch[0] - image.shape[2]
            right = ceil_div(image.shape[3], self.patch[1]) * self.patch[1] - image.shape[3]
            x = self.projection(F.pad(image, (0, right, 0, below))).permute(0, 2, 3, 1)
            return x if self.norm is None else self.norm(x)

        if (
            self.norm is None and not is_compiling()
        ):  # dropout then draws in the convolution's layout
            return call(image)
        return run_part(self.backend, image.permute(0, 2, 3, 1), Part('the stem', self._read, call))

    def _read(self, x: Tensor) -> Patches:
        # As a linear layer also for torch.compile: one convolution makes Inductor restride every
        # map near it, which in training ties the graph to one image size.
        linear = eligibility.patch_projection(self, 'projection', self.patch)
        if x.shape[3] != self.projection.in_channels:
            raise eligibility.NotFusable('the image has another number of channels')
        norm = None if self.norm is None else eligibility.norm(self, 'norm', is_after=True)
        return Patches(norm, linear, self.patch)
