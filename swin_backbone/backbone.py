"""`SwinBackbone`: its arguments, its stages, and which of them train."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn

from . import arguments, ops, weights
from .attention import ShiftedWindowAttention, WindowAttentionV1, WindowAttentionV2
from .layers import Mlp, PatchEmbed, PatchMerging, SwinBlock, SwinStage


@MODELS.register_module()
class SwinBackbone(BaseModule):
    """The Swin Transformer (Liu et al., 2021) and its V2 as a backbone for mmdet and mmseg.

    An image batch (B, in_channels, H, W) becomes a list of maps (B, C * 2**i, H_i, W_i), one for
    each stage in `out_indices`. The arguments up to `init_cfg` are those of mmdet's
    `SwinTransformer`, and `window_size` may also list one window for each stage.

    Args:
        version: 1, or 2 for SwinV2.
        pretrained_window_sizes: V2 only. The windows that the weights were trained with,
            where those differ from `window_size`; otherwise 0.
        backend: 'auto' takes the fastest of 'triton', 'portable' and 'reference' that applies.
        allow_partial_load: Load what fits from a checkpoint of another architecture, instead
            of stopping.
    """

    def __init__(
        self,
        pretrain_img_size: int | Sequence[int] = 224,
        in_channels: int = 3,
        embed_dims: int = 96,
        patch_size: int = 4,
        window_size: int | Sequence[int] = 7,
        mlp_ratio: float = 4,
        depths: Sequence[int] = (2, 2, 6, 2),
        num_heads: Sequence[int] = (3, 6, 12, 24),
        strides: Sequence[int] = (4, 2, 2, 2),
        out_indices: Sequence[int] = (0, 1, 2, 3),
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        patch_norm: bool = True,
        drop_rate: float = 0.0,
        attn_drop_rate: float = 0.0,
        drop_path_rate: float = 0.1,
        use_abs_pos_embed: bool = False,
        act_cfg: Mapping[str, Any] = dict(type='GELU'),  # noqa: B006
        norm_cfg: Mapping[str, Any] = dict(type='LN'),  # noqa: B006
        with_cp: bool = False,
        pretrained: str | None = None,
        convert_weights: bool = False,
        frozen_stages: int = -1,
        init_cfg: Mapping[str, Any] | None = None,
        *,
        version: int = 1,
        pretrained_window_sizes: int | Sequence[int] = 0,
        backend: str = 'auto',
        allow_partial_load: bool = False,
        **unknown: Any,
    ) -> None:
        arguments.refuse_unknown(unknown, inspect.signature(SwinBackbone).parameters)
        super().__init__(arguments.pretrained_cfg(pretrained, init_cfg))

        depths = [arguments.integer('depths', d, 0) for d in arguments.sequence('depths', depths)]
        stages = len(depths)
        widths = [arguments.integer('embed_dims', embed_dims) * 2**i for i in range(stages)]
        heads = arguments.heads(num_heads, widths)
        windows = arguments.windows('window_size', window_size, stages, least=1)
        trained = arguments.windows('pretrained_window_sizes', pretrained_window_sizes, stages, 0)
        steps = [
            arguments.pair('strides', s) for s in arguments.sequence('strides', strides, stages)
        ]
        patch = arguments.pair('patch_size', patch_size)
        image = arguments.pair('pretrain_img_size', pretrain_img_size)
        arguments.integer('in_channels', in_channels)
        arguments.number('mlp_ratio', mlp_ratio, 1 / embed_dims, 64)
        arguments.number('drop_rate', drop_rate, 0, 1)
        arguments.number('attn_drop_rate', attn_drop_rate, 0, 1)
        arguments.number('drop_path_rate', drop_path_rate, 0, 1)
        arguments.flags(
            qkv_bias=qkv_bias,
            patch_norm=patch_norm,
            use_abs_pos_embed=use_abs_pos_embed,
            with_cp=with_cp,
            allow_partial_load=allow_partial_load,
        )
        if steps[0] != patch:
            raise ValueError(f'strides[0] must equal patch_size={patch_size}, got {strides[0]}')
        if version == 1 and any(trained):
            raise ValueError('pretrained_window_sizes needs version=2')
        if version == 2 and qk_scale:
            raise ValueError('qk_scale needs version=1: V2 learns its scale')
        if backend not in ops.BACKENDS:
            raise ValueError(f'backend must be one of {ops.BACKENDS}, got {backend!r}')

        self.version = arguments.integer('version', version, 1, 2)
        self.backend = backend
        self.allow_partial_load = allow_partial_load
        self.convert_weights = convert_weights  # has no effect: a file's format is detected
        self.out_indices = arguments.stage_indices(out_indices, stages)
        self.frozen_stages = arguments.integer('frozen_stages', frozen_stages, -1, stages)
        self.num_features = widths
        self.use_abs_pos_embed = use_abs_pos_embed
        self._pos_grid = (image[0] // patch[0], image[1] // patch[1])
        self._stage_shapes = tuple(
            ops.StageShape(*shape, cosine=version == 2) for shape in zip(widths, heads, windows)
        )

        # Layers are made in stock's order, so that one seed gives both the same weights.
        norm = partial(arguments.build_norm, norm_cfg)
        optional_norm = norm if patch_norm else None
        post_norm = version == 2
        drop_paths = iter(torch.linspace(0, drop_path_rate, sum(depths), device='cpu').tolist())

        def block(i: int, shifted: bool) -> SwinBlock:
            shared = (widths[i], heads[i], windows[i], qkv_bias, attn_drop_rate, drop_rate)
            attention = (
                WindowAttentionV1(*shared, qk_scale)
                if version == 1
                else WindowAttentionV2(*shared, trained[i])
            )
            activation = arguments.build_activation(act_cfg)
            mlp = Mlp(widths[i], int(mlp_ratio * widths[i]), activation, drop_rate)
            attn = ShiftedWindowAttention(attention, shifted)
            return SwinBlock(widths[i], attn, mlp, norm, next(drop_paths), post_norm, with_cp)

        self.patch_embed = PatchEmbed(in_channels, embed_dims, patch, optional_norm)
        if use_abs_pos_embed:
            tokens = self._pos_grid[0] * self._pos_grid[1]
            self.absolute_pos_embed = nn.Parameter(torch.zeros(1, tokens, embed_dims))
        self.drop_after_pos = nn.Dropout(drop_rate)
        self.stages: Any = nn.ModuleList()
        for i, depth in enumerate(depths):
            merge = None
            if i + 1 < stages:
                merge = PatchMerging(widths[i], steps[i + 1], optional_norm, post_norm)
            self.stages.append(SwinStage([block(i, j % 2 == 1) for j in range(depth)], merge))
        for i in self.out_indices:
            self.add_module(f'norm{i}', norm(widths[i]))

        self._loader = weights.Loader(self._pos_grid)
        self._freeze()  # now, so that DDP never waits for these gradients

    def forward(self, image: Tensor) -> list[Tensor]:
        if image.dim() != 4:
            raise ValueError(f'expected images of shape (B, C, H, W), got {tuple(image.shape)}')
        x = self.patch_embed(image)
        if self.use_abs_pos_embed:
            x = x + self._position_embedding(x.shape[1], x.shape[2])
        x = self.drop_after_pos(x)

        last = max(self.out_indices)
        path = ops.choose(self.backend, x, self._stage_shapes[: last + 1])
        maps = []
        for i in range(last + 1):
            x = self.stages[i](x, path)
            if i in self.out_indices:
                normed = getattr(self, f'norm{i}')(x).permute(0, 3, 1, 2)
                maps.append(normed.contiguous())
            if i < last:
                x = self.stages[i].downsample(x, path)
        return maps

    def init_weights(self) -> None:
        """Load the checkpoint that `init_cfg` names, or without one start from scratch."""
        cfg = arguments.pretrained_cfg(None, self.init_cfg)
        if cfg is None:
            weights.initialise(self)
        else:
            self._loader.load_file(self, cfg['checkpoint'], cfg.get('prefix'))

    def train(self, mode: bool = True) -> SwinBackbone:
        super().train(mode)
        self._freeze()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # The one place that `load_from`, `init_detector` and `load_state_dict` all pass.
        self._loader.adapt_in_place(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _position_embedding(self, height: int, width: int) -> Tensor:
        """(1, H, W, C). At the size it was learned for, bicubic resizing changes nothing."""
        grid = self.absolute_pos_embed.unflatten(1, self._pos_grid).permute(0, 3, 1, 2)
        return F.interpolate(grid, (height, width), mode='bicubic').permute(0, 2, 3, 1)

    def _freeze(self) -> None:
        if self.use_abs_pos_embed and self.frozen_stages >= 0:
            self.absolute_pos_embed.requires_grad_(False)
        for module in self._frozen_or_unused():
            module.eval().requires_grad_(False)

    def _frozen_or_unused(self) -> Iterator[nn.Module]:
        if self.frozen_stages >= 0:
            yield from (self.patch_embed, self.drop_after_pos)
        last = max(self.out_indices)
        for i, stage in enumerate(self.stages):
            if i < self.frozen_stages or i > last:
                yield stage
            elif i == last and stage.downsample is not None:
                yield stage.downsample
        yield from (getattr(self, f'norm{i}') for i in self.out_indices if i < self.frozen_stages)
