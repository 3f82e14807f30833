"""A block, and a stage of them. Their maps have the shape (B, H, W, C)."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..backends import Branch
from ..fusion import Draw, Engine, Fusable, Half, Residual, eligibility
from ..fusion.layers import nested_mlp
from ..torch_internals import is_compiling, members, special_kind
from .attention import ShiftedWindowAttention
from .drop_path import DropPath
from .merge import PatchMerging
from .mlp import Mlp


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
        """The paper's equation 3. Each of its lines runs as one fused step where it can."""
        drop_path, post_norm = self.drop_path, self.post_norm
        # x = x + drop_path(attn(norm1(x)))
        attention = Residual(self.norm1, self.attn, drop_path, post_norm, self._read_attention)
        # x = x + drop_path(ffn(norm2(x)))
        mlp = Residual(self.norm2, self.ffn, drop_path, post_norm, self._read_mlp)
        return Engine(self.backend).run_block(x, attention, mlp, recompute=self.with_cp)

    def _read_attention(self, x: Tensor) -> Branch:
        norm = eligibility.norm(self, 'norm1', self.post_norm)
        layers = eligibility.plain(self, 'attn', ShiftedWindowAttention).layers(x)
        return Half(norm, layers, self._drop()).read(x)

    def _read_mlp(self, x: Tensor) -> Branch:
        norm = eligibility.norm(self, 'norm2', self.post_norm)
        layers = nested_mlp(eligibility.plain(self, 'ffn', Mlp))
        return Half(norm, layers, self._drop()).read(x)

    def _drop(self) -> Draw | None:
        drop_path = eligibility.plain(self, 'drop_path', DropPath)
        return drop_path.draw if drop_path.training else None


class SwinStage(nn.Module):
    """Blocks at one resolution. It also holds the merge that follows them."""

    def __init__(self, blocks: Iterable[SwinBlock], downsample: PatchMerging | None) -> None:
        super().__init__()
        self.blocks: Any = nn.ModuleList(blocks)
        self.downsample = downsample

    def forward(self, x: Tensor, merges: bool = True) -> tuple[Tensor, Tensor | None]:
        """The stage's map, and the next stage's input or None.

        The merge runs within this call, since FSDP gathers a stage's weights only for its call.
        """
        steps = self._read_blocks(x)
        if steps:
            x = Engine(self.blocks[0].backend).run(x, *steps)
        else:
            for block in self.blocks:
                x = block(x)
        if not merges or self.downsample is None:
            return x, None
        return x, self.downsample(x)

    def _read_blocks(self, x: Tensor) -> list[Branch]:
        """Every block's steps, for inference on a CPU. Empty if the blocks must be called."""
        if is_compiling() or torch.is_grad_enabled() or special_kind(x) or not x.is_cpu:
            return []
        if type(self.blocks) is not nn.ModuleList:
            return []
        steps = []
        try:
            for name in members(self.blocks):
                block = eligibility.plain(self.blocks, name, SwinBlock)
                # Reading must leave no trace: it would draw drop-path, or call V2's bias MLP.
                if block.drop_path.training or block.post_norm:
                    return []
                if block.backend != self.blocks[0].backend or not Engine(block.backend).may_fuse(x):
                    return []
                steps += [block._read_attention(x), block._read_mlp(x)]
        except eligibility.NotFusable:
            return []
        return steps
