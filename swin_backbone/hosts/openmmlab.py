"""The stock Swin of mmdet and that of mmsegmentation, which are the same code."""

from __future__ import annotations

from typing import Any

from mmcv.cnn.bricks import DropPath, Linear
from mmcv.cnn.bricks.transformer import FFN
from mmengine.model import Sequential
from torch import Tensor, nn

from ..backends import Patches, Windows
from ..backends.geometry import Pair
from ..fusion import AttentionLayers, Half, NotFusable, eligibility
from ..fusion.layers import layer, nested_mlp
from . import adapter, readers
from .adapter import Adapter, as_map


class Block(Adapter):
    takes_tokens = True

    def forward(self, block: Any, x: Tensor, hw_shape: Pair) -> Tensor:
        attn = eligibility.plain(block, 'attn', self.library.ShiftWindowMSA)
        eligibility.unpatched(attn, 'window_partition', 'window_reverse')
        msa = eligibility.plain(attn, 'w_msa', self.library.WindowMSA)
        eligibility.softmax(msa, 'softmax')
        eligibility.idle_dropout(msa, 'attn_drop', 'proj_drop')
        ffn = eligibility.plain(block, 'ffn', FFN)
        eligibility.plain(ffn, 'gamma2', nn.Identity)
        if not ffn.add_identity:
            raise NotFusable('its FFN has no residual connection')
        mlp = nested_mlp(ffn, Sequential, Linear)
        norm1, norm2 = (eligibility.norm(block, name, False) for name in ('norm1', 'norm2'))
        drop1 = readers.drop_path(attn, 'drop', DropPath)
        drop2 = readers.drop_path(ffn, 'dropout_layer', DropPath)
        x = as_map(x, hw_shape)
        shift = (attn.shift_size, attn.shift_size)
        windows = Windows((x.shape[1], x.shape[2]), self.window(block), shift)
        core = readers.dot_product(msa, msa.scale, windows)
        x = self.engine.run_halves(
            x,
            Half(norm1, AttentionLayers(layer(msa, 'qkv'), core, layer(msa, 'proj')), drop1),
            Half(norm2, mlp, drop2),
            recompute=block.with_cp and x.requires_grad,
        )
        return x.flatten(1, 2)

    def window(self, block: Any) -> Pair:
        return block.attn.window_size, block.attn.window_size


class Merge(adapter.Merge):
    takes_tokens = True

    def forward(self, merge: Any, x: Tensor, input_size: Pair) -> Any:  # type: ignore[override]
        _check_padding(merge, self.library, (2, 2))
        unfold = eligibility.plain(merge, 'sampler', nn.Unfold)
        shape = (unfold.kernel_size, unfold.stride, unfold.dilation, unfold.padding)
        if shape != ((2, 2), (2, 2), (1, 1), (0, 0)):
            raise NotFusable('it does more than join 2x2 tokens')
        norm = None if merge.norm is None else eligibility.norm(merge, 'norm', False)
        step = Patches(norm, eligibility.linear(merge, 'reduction'), (2, 2))
        x = self.engine.run(as_map(x, input_size), step)
        return x.flatten(1, 2), (x.shape[1], x.shape[2])

    def width(self, merge: Any) -> int:
        return merge.in_channels


class Stem(adapter.Stem):
    convolutions = ('projection',)

    def forward(self, stem: Any, x: Tensor) -> tuple[Tensor, Pair]:
        _check_padding(stem, self.library, self.window(stem))
        x = self.embed(stem, x, eligibility.norm(stem, 'norm', True), pads=True)
        return x.flatten(1, 2), (x.shape[1], x.shape[2])


def _check_padding(parent: Any, library: Any, patch: Pair) -> None:
    pad = eligibility.plain(parent, 'adap_padding', library.AdaptivePadding)
    if (pad.kernel_size, pad.stride, pad.dilation, pad.padding) != (patch, patch, (1, 1), 'corner'):
        raise NotFusable('it does more than pad to whole patches at the bottom and the right')
