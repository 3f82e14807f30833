"""torchvision's Swin, SwinV2 and Video Swin."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import MLP, Permute, StochasticDepth

from ..backends import Windows
from ..backends.geometry import Sides
from ..fusion import AttentionLayers, Core, Half, MlpLayers, NotFusable, eligibility
from ..fusion.layers import layer, weights
from . import adapter, readers
from .adapter import Adapter

_VIDEO = 'torchvision.models.video.swin_transformer'
_VIDEO_FUNCTIONS = (
    'shifted_window_attention_3d',
    '_get_window_and_shift_size',
    '_get_relative_position_bias',
    '_compute_attention_mask_3d',
)


class Block(Adapter):
    functions = ('shifted_window_attention', '_get_relative_position_bias')
    post_norm = False
    attention_class = 'ShiftedWindowAttention'

    def forward(self, block: Any, x: Tensor) -> Tensor:
        attn = self.attention(block)
        eligibility.unpatched(attn, 'get_relative_position_bias')
        if attn.training and (attn.attention_dropout or attn.dropout):
            raise NotFusable('its attention has dropout')
        mlp = eligibility.sequence(block, 'mlp', 5, MLP)
        eligibility.gelu(mlp, '1')
        eligibility.idle_dropout(mlp, '2', '4')
        drop_path = readers.drop_path(block, 'stochastic_depth', StochasticDepth, 'p')
        norm1, norm2 = (eligibility.norm(block, n, self.post_norm) for n in ('norm1', 'norm2'))
        qkv = weights(attn.qkv.weight, self.qkv_bias(attn))
        proj = weights(attn.proj.weight, attn.proj.bias)
        core = self.core(attn, self.windows(block, x), x.shape[-1])
        return self.engine.run_halves(
            x,
            Half(norm1, AttentionLayers(qkv, core, proj), drop_path),
            Half(norm2, MlpLayers(layer(mlp, '0'), layer(mlp, '3'), takes_tokens=False), drop_path),
        )

    def attention(self, block: Any) -> Any:
        """The block's attention, if it is plain. Video Swin has its own in the same block."""
        if type(block.attn).__module__ != _VIDEO:
            return eligibility.plain(block, 'attn', getattr(self.library, self.attention_class))
        for function in _VIDEO_FUNCTIONS:
            if eligibility.is_replaced(_VIDEO, function):
                raise NotFusable(f'{function} is patched')
        return eligibility.plain(block, 'attn', sys.modules[_VIDEO].ShiftedWindowAttention3d)

    def qkv_bias(self, attn: Any) -> Tensor | None:
        return attn.qkv.bias

    def core(self, attn: Any, windows: Windows, width: int) -> Core:
        return readers.dot_product(attn, (width // attn.num_heads) ** -0.5, windows)

    def windows(self, block: Any, x: Tensor) -> Windows:
        """How `x` is cut: padded and then shifted, but not along an axis that one window covers.

        A video's window also shrinks to fit.
        """
        whole, extent = self.window(block), tuple(x.shape[1:-1])
        if len(extent) != len(whole):
            raise NotFusable('its input has an unusual shape')
        axes = list(zip(block.attn.shift_size, extent, whole))
        shift = tuple([by if length > side else 0 for by, length, side in axes])
        size = whole if len(whole) == 2 else tuple([min(length, side) for _, length, side in axes])
        return Windows(extent, size, shift, table_size=None if size == whole else whole)

    def window(self, block: Any) -> Sides:
        return tuple(block.attn.window_size)


class BlockV2(Block):
    post_norm = True
    attention_class = 'ShiftedWindowAttentionV2'

    def qkv_bias(self, attn: Any) -> Tensor | None:
        if attn.qkv.bias is None:
            return None
        q, k, v = attn.qkv.bias.chunk(3)
        return torch.cat([q, torch.zeros_like(k), v])

    def core(self, attn: Any, windows: Windows, width: int) -> Core:
        return readers.cosine(attn, attn.cpb_mlp, windows)


class Stem(adapter.Stem):
    convolutions = ('0',)

    def forward(self, stem: Any, input: Tensor) -> Tensor:
        if len(stem) != 3 or list(eligibility.plain(stem, '1', Permute).dims) != [0, 2, 3, 1]:
            raise NotFusable('it is not the usual stem')
        return self.embed(stem, input, eligibility.norm(stem, '2', True), pads=False)
