"""The merge between two stages."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor, nn

from ..backends import Patches
from ..backends.geometry import Pair, ceil_div, cut_patches, resize
from ..fusion import Engine, Fusable, NotFusable, eligibility


class PatchMerging(Fusable):
    """Joins 2x2 tokens into one of twice the width. V1 normalises before, V2 after."""

    def __init__(
        self, *, width: int, stride: Pair, norm: Callable[[int], nn.Module] | None, post_norm: bool
    ) -> None:
        super().__init__()
        self.stride = stride
        self.post_norm = post_norm
        self.norm = norm(2 * width if post_norm else 4 * width) if norm else None
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return Engine(self.backend).run_part(x, 'a merge', self._read, self._call_modules)

    def _call_modules(self, x: Tensor) -> Tensor:
        x = _neighbourhoods(x, self.stride).flatten(3)
        if self.norm is None:
            return self.reduction(x)
        return self.norm(self.reduction(x)) if self.post_norm else self.reduction(self.norm(x))

    def _read(self, x: Tensor) -> Patches:
        if self.stride != (2, 2):
            raise NotFusable(f'its stride is {self.stride}')
        norm = None if self.norm is None else eligibility.norm(self, 'norm', self.post_norm)
        return Patches(norm, eligibility.linear(self, 'reduction'), (2, 2))


def _neighbourhoods(x: Tensor, stride: Pair) -> Tensor:
    """(B, H, W, C) -> (B, H', W', C, 2, 2)."""
    if stride == (2, 2):  # the same as below, with a much quicker backward
        return cut_patches(x, stride, channels_last=False)
    rows, columns = ceil_div(x.shape[1], stride[0]), ceil_div(x.shape[2], stride[1])
    x = resize(x, (rows - 1) * stride[0] + 2, (columns - 1) * stride[1] + 2)
    return x.unfold(1, 2, stride[0]).unfold(2, 2, stride[1])
