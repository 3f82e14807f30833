"""timm's Swin and SwinV2, and so the encoders of segmentation_models_pytorch."""

from __future__ import annotations

from typing import Any

import torch
from timm import layers
from torch import Tensor, nn

from ..backends import Windows, geometry
from ..backends.geometry import Pair
from ..fusion import AttentionLayers, Core, Half, Layer, MlpLayers, NotFusable, eligibility
from ..fusion.layers import layer, plus_bias, weights
from . import adapter, buffers, readers
from .adapter import Adapter, as_map


class Block(Adapter):
    methods = ('_attn', 'get_attn_mask')
    functions = ('window_partition', 'window_reverse')
    post_norm = False

    def forward(self, block: Any, x: Tensor) -> Tensor:
        windows = self.windows(block, as_map(x))
        attn = eligibility.plain(block, 'attn', self.library.WindowAttention)
        mlp = eligibility.plain(block, 'mlp', layers.Mlp)
        eligibility.softmax(attn, 'softmax')
        eligibility.gelu(mlp, 'act', layers.GELU)
        eligibility.plain(mlp, 'norm', nn.Identity)
        eligibility.idle_dropout(attn, 'attn_drop', 'proj_drop')
        eligibility.idle_dropout(mlp, 'drop1', 'drop2')
        attention = AttentionLayers(self.qkv(attn), self.core(attn, windows), layer(attn, 'proj'))
        return self.engine.run_halves(
            x,
            self.half(block, 1, attention),
            self.half(block, 2, MlpLayers(layer(mlp, 'fc1'), layer(mlp, 'fc2'))),
        )

    def half(self, block: Any, number: int, inside: AttentionLayers | MlpLayers) -> Half:
        norm = eligibility.norm(block, f'norm{number}', self.post_norm, layers.LayerNorm)
        drop_path = readers.drop_path(block, f'drop_path{number}', layers.DropPath)
        return Half(norm, inside, drop_path)

    def qkv(self, attn: Any) -> Layer:
        return layer(attn, 'qkv')

    def core(self, attn: Any, windows: Windows) -> Core:
        eligibility.unpatched(attn, '_get_rel_pos_bias')
        # With `fused_attn`, timm leaves the scale to torch, whatever `scale` says.
        if attn.fused_attn and attn.scale != (attn.dim // attn.num_heads) ** -0.5:
            raise NotFusable('it has fused_attn and an unusual scale or width of head')
        return readers.dot_product(attn, attn.scale, windows)

    def windows(self, block: Any, x: Tensor) -> Windows:
        """How `x` is cut: shifted and then padded, as suits the size the block was built for."""
        size, shift = self.window(block), (block.shift_size[0], block.shift_size[1])
        windows = Windows((x.shape[1], x.shape[2]), size, shift, shifts_first=True)
        if not block.dynamic_mask and not _has_mask_for(block, windows):
            raise NotFusable('its attn_mask is not the usual one for this size')
        return windows

    def window(self, block: Any) -> Pair:
        return block.window_size[0], block.window_size[1]

    def arguments(self, block: Any, x: Tensor) -> tuple[Any, ...]:
        if not block.dynamic_mask:
            block.input_resolution = x.shape[1:3]
            block.attn_mask = block.get_attn_mask()
        return (x,)


class BlockV2(Block):
    post_norm = True

    def qkv(self, attn: Any) -> Layer:
        qkv = layer(attn, 'qkv')
        if attn.q_bias is None:
            return qkv
        bias = torch.cat([attn.q_bias, attn.k_bias, attn.v_bias])
        if not attn.qkv_bias_separate:
            return weights(attn.qkv.weight, bias)
        return Layer(lambda: plus_bias(qkv.read(), bias), lambda x: qkv.call(x).add_(bias))

    def core(self, attn: Any, windows: Windows) -> Core:
        return readers.cosine(attn, attn.cpb_mlp, windows)


class Stem(adapter.Stem):
    convolutions = ('proj',)

    def forward(self, stem: Any, x: Tensor) -> Tensor:
        if stem.flatten or stem.output_fmt != 'NHWC':
            raise NotFusable('its result is not a channels-last map')
        if stem.img_size is not None and x.dim() == 4 and not _accepts(stem, *x.shape[2:]):
            raise NotFusable('it refuses the size of its input')
        if stem.patch_size != self.window(stem):
            raise NotFusable('its patch_size is not that of its convolution')
        norm = eligibility.norm(stem, 'norm', True, layers.LayerNorm)
        return self.embed(stem, x, norm, pads=stem.dynamic_img_pad)

    def arguments(self, stem: Any, x: Tensor) -> tuple[Any, ...]:
        stem.img_size = None
        return super().arguments(stem, x)


def _accepts(stem: Any, height: int, width: int) -> bool:
    if stem.strict_img_size:
        return (height, width) == tuple(stem.img_size)
    return stem.dynamic_img_pad or not (height % stem.patch_size[0] or width % stem.patch_size[1])


def _has_mask_for(block: Any, windows: Windows) -> bool:
    mask, (height, width) = block.attn_mask, block.input_resolution
    if mask is None or not geometry.is_shifted(windows):
        return mask is None and not geometry.is_shifted(windows)
    if geometry.grid(windows) != geometry.grid(windows._replace(extent=(height, width))):
        return False
    return buffers.is_usual_mask(mask, height, width, *windows.size, *windows.shift)
