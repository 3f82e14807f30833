"""A block, and a stage of them. Both take and return maps of shape (B, H, W, C)."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from ..backends import Branch, Norm
from ..backends.steps import normed_dtype
from ..torch_internals import compute_dtype
from . import eligibility
from .attention import ShiftedWindowAttention, read_attention
from .drop_path import DropPath
from .fusion import Fusable, Part, run_block
from .merge import PatchMerging
from .mlp import Mlp, read_mlp


class SwinBlock(Fusable):
    """Attention, then an MLP, each on a residual branch. V1 normalises before, V2 after."""

    def __init__(
        self,
        *,
        attn: ShiftedWindowAttention,
        ffn: Mlp,
        norm: Callable[[], nn.Module],
        drop_path: float,
        post_norm: bool,
        with_cp: bool,
    ) -> None:
        super().__init__()
        self.post_norm = post_norm
        self.with_cp = with_cp
        self.norm1 = norm()
        self.attn = attn
        self.norm2 = norm()
        self.ffn = ffn
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        def call(x: Tensor, norm: nn.Module, branch: nn.Module) -> Tensor:
            return x + self.drop_path(norm(branch(x)) if self.post_norm else branch(norm(x)))

        attention = Part(
            'attention', self._read_attention, lambda x: call(x, self.norm1, self.attn)
        )
        mlp = Part('the MLP', self._read_mlp, lambda x: call(x, self.norm2, self.ffn))
        return run_block(self.backend, x, attention, mlp, self.with_cp)

    def _read_attention(self, x: Tensor) -> Branch:
        norm = eligibility.norm(self, 'norm1', self.post_norm)
        drop_path = eligibility.plain(self, 'drop_path', DropPath)
        layers = read_attention(eligibility.plain(self, 'attn', ShiftedWindowAttention), x)
        return Branch(norm, *layers, _draw(drop_path, norm, x))

    def _read_mlp(self, x: Tensor) -> Branch:
        norm = eligibility.norm(self, 'norm2', self.post_norm)
        drop_path = eligibility.plain(self, 'drop_path', DropPath)
        layers = read_mlp(eligibility.plain(self, 'ffn', Mlp))
        return Branch(norm, *layers, None, _draw(drop_path, norm, x))


def _draw(drop_path: DropPath, norm: Norm, x: Tensor) -> Any:
    return drop_path.draw(x, normed_dtype(norm, x, compute_dtype(x)))


class SwinStage(nn.Module):
    """Blocks at one resolution. It also owns the merge that follows, which the backbone calls."""

    def __init__(self, blocks: Iterable[SwinBlock], downsample: PatchMerging | None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.downsample = downsample

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return x
