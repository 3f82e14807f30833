"""The parts of the paper's figure 3. All take and return maps of shape (B, H, W, C).

Submodules are named as in mmdet and mmseg, whose files and configs refer to them. `path`
names the implementation that the backbone chose for this call (see `ops.choose`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from . import ops, windows
from .attention import ShiftedWindowAttention

NormFactory = Callable[[int], nn.Module]


class PatchEmbed(nn.Module):
    """The stem: an image (B, channels, H, W) -> (B, H / patch, W / patch, C)."""

    def __init__(
        self, channels: int, width: int, patch: tuple[int, int], norm: NormFactory | None
    ) -> None:
        super().__init__()
        self.patch = patch
        self.projection = nn.Conv2d(channels, width, patch, stride=patch)
        self.norm = norm(width) if norm else None

    def forward(self, image: Tensor) -> Tensor:
        below = windows.count(image.shape[2], self.patch[0]) * self.patch[0] - image.shape[2]
        right = windows.count(image.shape[3], self.patch[1]) * self.patch[1] - image.shape[3]
        x = ops.project_patches(self.projection, F.pad(image, (0, right, 0, below)), self.patch)
        return x if self.norm is None else self.norm(x)


class PatchMerging(nn.Module):
    """Joins 2x2 tokens into one of twice the width. V1 normalises before, V2 after."""

    def __init__(
        self, width: int, stride: tuple[int, int], norm: NormFactory | None, post_norm: bool
    ) -> None:
        super().__init__()
        self.stride = stride
        self.post_norm = post_norm
        self.norm = norm(2 * width if post_norm else 4 * width) if norm else None
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor, path: str = 'reference') -> Tensor:
        groups = windows.neighbourhoods(x, self.stride)
        before, after = (None, self.norm) if self.post_norm else (self.norm, None)
        if (
            ops.fuses(path)
            and ops.is_plain(self.reduction, nn.Linear)
            and (before is None or ops.is_plain(before, nn.LayerNorm))
        ):
            x = ops.fused_merge(groups, before, self.reduction, path)
        else:
            x = groups.flatten(3)
            x = self.reduction(x if before is None else before(x))
        return x if after is None else after(x)


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int, activation: nn.Module, drop: float) -> None:
        super().__init__()
        expand = nn.Sequential(nn.Linear(width, hidden), activation, nn.Dropout(drop))
        self.layers = nn.Sequential(expand, nn.Linear(hidden, width), nn.Dropout(drop))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class DropPath(nn.Module):
    """Stochastic depth: drops a branch for whole images, with the same draws as mmcv's."""

    def __init__(self, drop_prob: float) -> None:
        super().__init__()
        self.drop_prob = drop_prob

    def forward(self, x: Tensor) -> Tensor:
        factors = self.draw(x.shape[0], x.dtype, x.device)
        return x if factors is None else (x * factors.view(-1, 1, 1, 1)).to(x.dtype)

    def draw(self, batch: int, dtype: torch.dtype, device: torch.device) -> Tensor | None:
        """(B,): 0 or 1 / keep, in at least fp32; None where nothing can be dropped."""
        if not (self.training and self.drop_prob):
            return None
        keep = 1 - self.drop_prob
        kept = (keep + torch.rand(batch, dtype=dtype, device=device)).floor()
        return kept.to(torch.promote_types(dtype, torch.float32)) / (keep or 1)


class SwinBlock(nn.Module):
    """Attention, then an MLP, each on a residual branch. V1 normalises before, V2 after."""

    def __init__(
        self,
        width: int,
        attn: ShiftedWindowAttention,
        ffn: Mlp,
        norm: NormFactory,
        drop_path: float,
        post_norm: bool,
        with_cp: bool,
    ) -> None:
        super().__init__()
        self.post_norm = post_norm
        self.with_cp = with_cp
        self.norm1 = norm(width)
        self.attn = attn
        self.norm2 = norm(width)
        self.ffn = ffn
        self.drop_path = DropPath(drop_path)
        self._fusable_parts = ops.fusable_parts(self)

    def forward(self, x: Tensor, path: str = 'reference') -> Tensor:
        recomputed = self.with_cp and torch.is_grad_enabled()
        if ops.fuses(path) and ops.are_plain(self, self._fusable_parts):
            return (ops.checkpointed_block if recomputed else ops.fused_block)(self, x, path)
        if recomputed:
            # The reentrant kind fails under DDP when a step runs the backbone twice.
            return checkpoint(self._forward, x, path, use_reentrant=False)
        return self._forward(x, path)

    def _forward(self, x: Tensor, path: str) -> Tensor:
        if self.post_norm:
            x = x + self.drop_path(self.norm1(self.attn(x, path)))
            return x + self.drop_path(self.norm2(self.ffn(x)))
        x = x + self.drop_path(self.attn(self.norm1(x), path))
        return x + self.drop_path(self.ffn(self.norm2(x)))


class SwinStage(nn.Module):
    """Blocks at one resolution. It also owns the merge that follows, which the backbone calls."""

    def __init__(self, blocks: Iterable[SwinBlock], downsample: PatchMerging | None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.downsample = downsample

    def forward(self, x: Tensor, path: str = 'reference') -> Tensor:
        for block in self.blocks:
            x = block(x, path)
        return x
