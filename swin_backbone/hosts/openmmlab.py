"""The stock Swin of mmdet and that of mmsegmentation, which are the same code."""

from __future__ import annotations

from typing import Any

from mmcv.cnn.bricks import DropPath, Linear
from mmcv.cnn.bricks.transformer import FFN
from mmengine.model import Sequential
from torch import Tensor, nn

from ..backends import Patches, Windows
from ..backends.geometry import Pair
from ..model import eligibility
from ..model.eligibility import NotFusable
from ..model.mlp import mlp_layers
from . import adapter, branches
from .adapter import Adapter, as_map
from .branches import Half, layer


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
        expand, contract = (layer(*place, Linear) for place in mlp_layers(ffn, Sequential))
        norm1, norm2 = (eligibility.norm(block, name, False) for name in ('norm1', 'norm2'))
        drop1 = branches.drop_path(attn, 'drop', DropPath)
        halves = (
            Half(norm1, layer(msa, 'qkv'), layer(msa, 'proj'), drop1),
            Half(norm2, expand, contract, branches.drop_path(ffn, 'dropout_layer', DropPath)),
        )
        x = as_map(x, hw_shape)
        shift = (attn.shift_size, attn.shift_size)
        windows = Windows(x.shape[1], x.shape[2], self.window(block), shift)
        attention = branches.dot_product(msa, msa.scale, windows)
        recompute = block.with_cp and x.requires_grad
        x = branches.run_block(self.engine, x, attention, halves, recompute=recompute)
        return x.flatten(1, 2)

    def window(self, block: Any) -> Pair:
        return block.attn.window_size, block.attn.window_size


class Merge(adapter.Merge):
    takes_tokens = True

    def forward(self, merge: Any, x: Tensor, input_size: Pair) -> Any:  # type: ignore[override]
        pad = eligibility.plain(merge, 'adap_padding', self.library.AdaptivePadding)
        unfold = eligibility.plain(merge, 'sampler', nn.Unfold)
        sizes = (pad.kernel_size, pad.stride, unfold.kernel_size, unfold.stride)
        is_dense = unfold.dilation == pad.dilation == (1, 1) and unfold.padding == (0, 0)
        if sizes != ((2, 2),) * 4 or not is_dense or pad.padding != 'corner':
            raise NotFusable('it does more than join 2x2 tokens')
        norm = None if merge.norm is None else eligibility.norm(merge, 'norm', False)
        step = Patches(norm, eligibility.linear(merge, 'reduction'), (2, 2))
        x = self.engine.step(as_map(x, input_size), step)
        return x.flatten(1, 2), (x.shape[1], x.shape[2])

    def width(self, merge: Any) -> int:
        return merge.in_channels
