"""`Swin`: its arguments and its stages."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import backends, checkpoint
from ..errors import CheckpointError
from ..fusion import Engine, Fusable, eligibility
from ..torch_internals import is_compiling
from . import arguments, freezing, initialisation, loading, old_pickles
from .attention import ShiftedWindowAttention
from .block import SwinBlock, SwinStage
from .merge import PatchMerging
from .mlp import Mlp
from .stem import PatchEmbed
from .window_attention import WindowAttentionV1, WindowAttentionV2

Self = TypeVar('Self', bound='Swin')


class Swin(nn.Module):
    """The Swin Transformer (Liu et al., 2021) and its V2, as a backbone in plain PyTorch.

    Images (B, in_channels, H, W) of any size become a list of maps (B, C * 2**i, H_i, W_i), one for
    each stage in `out_indices`. Up to `frozen_stages`, the arguments are those of mmdet's Swin.

    Args:
        pretrain_img_size: The image size of the absolute position embedding.
        in_channels: The number of bands in an image.
        embed_dims: The first stage's width. Each stage doubles it.
        patch_size: The side of the patches that become tokens. It must equal `strides[0]`.
        window_size: One window, or one for each stage.
        mlp_ratio: The MLP's hidden width over the stage's.
        depths: The blocks in each stage.
        num_heads: The attention heads in each stage.
        strides: By how much the stem, and then each merge, shrinks the map.
        out_indices: The stages whose maps are returned. Later stages are not run.
        qkv_bias: Whether query, key and value have a bias.
        qk_scale: V1 only. Replaces `head_width ** -0.5`.
        patch_norm: Whether the stem and the merges have a norm.
        drop_rate: Dropout after the stem, after attention and within the MLP.
        attn_drop_rate: Dropout on attention's probabilities.
        drop_path_rate: Rises from 0 in the first block to this in the last.
        use_abs_pos_embed: Add a learned embedding after the stem.
        act_cfg: `type` is 'GELU', a class, or a name that mmcv knows.
        norm_cfg: `type` is 'LN', a class, or a name that mmcv knows.
        with_cp: Recompute each block in the backward pass, to save memory.
        frozen_stages: 0 freezes the stem, and `k` also the first `k` stages.
        version: 1, or 2 for SwinV2.
        pretrained_window_sizes: V2 only. The windows that the weights were trained with, where
            those differ from `window_size`; otherwise 0.
        backend: 'auto' takes the fastest that applies. Or name one, such as 'reference'.
        allow_partial_load: Load what fits from a checkpoint of another architecture.

    Attributes:
        channels: The width of each map that is returned.
        strides: For each of those maps, the pixels from one token to the next.
    """

    def __init__(
        self,
        *,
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
        frozen_stages: int = -1,
        version: int = 1,
        pretrained_window_sizes: int | Sequence[int] = 0,
        backend: str = 'auto',
        allow_partial_load: bool = False,
        **unknown: Any,
    ) -> None:
        arguments.refuse_unknown('Swin', unknown, inspect.signature(Swin).parameters)
        super().__init__()

        depths = arguments.depths(depths)
        stages = len(depths)
        embed_dims = arguments.integer('embed_dims', embed_dims, 1, arguments.MAX_EMBED_DIMS)
        widths = [embed_dims * 2**i for i in range(stages)]
        heads = arguments.heads(num_heads, widths)
        windows = arguments.windows('window_size', window_size, stages, least=1)
        trained = arguments.windows('pretrained_window_sizes', pretrained_window_sizes, stages, 0)
        steps = [
            arguments.pair('strides', s) for s in arguments.sequence('strides', strides, stages)
        ]
        patch = arguments.pair('patch_size', patch_size)
        image = arguments.pair('pretrain_img_size', pretrain_img_size)
        arguments.integer('in_channels', in_channels, 1, arguments.MAX_CHANNELS)
        arguments.number('mlp_ratio', mlp_ratio, 1 / embed_dims, 64)
        arguments.refuse_huge(widths, depths, mlp_ratio)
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

        self.version = arguments.integer('version', version, 1, 2)
        self.backend = backend
        self.allow_partial_load = allow_partial_load
        self.out_indices = arguments.stage_indices(out_indices, stages)
        self.frozen_stages = arguments.integer('frozen_stages', frozen_stages, -1, stages)
        self.use_abs_pos_embed = use_abs_pos_embed
        self.num_features = widths
        self.channels = tuple(widths[i] for i in sorted(set(self.out_indices)))
        self.strides = arguments.output_strides(steps, self.out_indices)
        self._pos_grid = (image[0] // patch[0], image[1] // patch[1])

        # Layers are made in stock's order, so that one seed gives both the same weights.
        norm = partial(arguments.build_norm, norm_cfg)
        optional_norm = norm if patch_norm else None
        post_norm = version == 2
        drop_paths = iter(torch.linspace(0, drop_path_rate, sum(depths), device='cpu').tolist())

        def block(i: int, shifted: bool) -> SwinBlock:
            shared: dict[str, Any] = dict(width=widths[i], heads=heads[i], window=windows[i])
            shared.update(qkv_bias=qkv_bias, attn_drop=attn_drop_rate, drop=drop_rate)
            attention = (
                WindowAttentionV1(**shared, qk_scale=qk_scale)
                if version == 1
                else WindowAttentionV2(**shared, pretrained_window=trained[i])
            )
            activation, hidden = arguments.build_activation(act_cfg), int(mlp_ratio * widths[i])
            return SwinBlock(
                attn=ShiftedWindowAttention(attention, shifted=shifted),
                ffn=Mlp(width=widths[i], hidden=hidden, activation=activation, drop=drop_rate),
                norm=partial(norm, widths[i]),
                drop_path=next(drop_paths),
                post_norm=post_norm,
                with_cp=with_cp,
            )

        self.patch_embed = PatchEmbed(
            channels=in_channels, width=embed_dims, patch=patch, norm=optional_norm
        )
        if use_abs_pos_embed:
            tokens = self._pos_grid[0] * self._pos_grid[1]
            self.absolute_pos_embed = nn.Parameter(torch.zeros(1, tokens, embed_dims))
        self.drop_after_pos = nn.Dropout(drop_rate)
        self.stages: Any = nn.ModuleList()
        for i, depth in enumerate(depths):
            merge = None
            if i + 1 < stages:
                merge = PatchMerging(
                    width=widths[i], stride=steps[i + 1], norm=optional_norm, post_norm=post_norm
                )
            self.stages.append(SwinStage([block(i, j % 2 == 1) for j in range(depth)], merge))
        for i in self.out_indices:
            self.add_module(f'norm{i}', norm(widths[i]))

        self.backend = backend
        self._was_built_empty = self.patch_embed.projection.weight.is_meta
        loading.mark_originals(self)
        self._first_weights()
        freezing.freeze(self)  # now, so that DDP never waits for these gradients

    @classmethod
    def from_pretrained(cls: type[Self], source: str | os.PathLike[str], **overrides: Any) -> Self:
        """The Swin that a checkpoint holds, with its weights, in eval mode.

        Args:
            source: A file or folder, a URL, or 'hf-hub:OWNER/NAME'.
            overrides: Arguments to use in place of those that the checkpoint shows. `prefix`
                chooses among several backbones in one file.
        """
        prefix = overrides.pop('prefix', None)
        found = checkpoint.find_backbone(checkpoint.load(source), os.fspath(source), prefix)
        values, unknown = checkpoint.arguments_of(found, checkpoint.load_config(source), overrides)
        if unknown:
            raise CheckpointError(
                f'{source} does not reveal its {" or ".join(unknown)}. Take that from the '
                f"model's name or config, and give it: from_pretrained(..., {unknown[0]}=...)"
            )
        model = cls(**values)
        if 'norm_cfg' in values.keys() - overrides.keys():  # transformers keeps these at 1e-5
            for part in (model.patch_embed, *(stage.downsample for stage in model.stages[:-1])):
                if part.norm is not None:
                    part.norm.eps = 1e-5
        loading.load_backbone(model, found)
        return model.eval()

    @property
    def backend(self) -> str:
        """The name of the back end that is asked for. It may be set at any time."""
        return self._backend

    @backend.setter
    def backend(self, name: str) -> None:
        self._backend = backends.checked_name(name)
        for module in self.modules():
            if isinstance(module, Fusable):
                module.backend = name

    def forward(self, image: Tensor) -> list[Tensor]:
        if isinstance(image, Tensor) and image.dim() != 4:  # under torch.fx it is a Proxy
            raise ValueError(f'expected images of shape (B, C, H, W), got {tuple(image.shape)}')
        x = self.patch_embed(image)
        if self.use_abs_pos_embed:
            x = x + self._position_embedding(x.shape[1], x.shape[2])
        x = self.drop_after_pos(x)

        maps, last = [], max(self.out_indices)
        for i in range(last + 1):
            own, x = self.stages[i](x, i < last)
            if i in self.out_indices:
                maps.append(self._output(own, f'norm{i}'))
            del own  # or it would stay in memory through the next stage
        return maps

    def init_weights(self) -> None:
        """Start from scratch. Needed only after `to_empty`, since a new Swin has its weights."""
        self._fill_if_empty()
        initialisation.initialise(self)

    def train(self: Self, mode: bool = True) -> Self:
        super().train(mode)
        freezing.freeze(self)
        return self

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Load weights as torch does, also under other libraries' keys or for another window."""
        if strict:  # so that a mismatch is explained, and stops before any weight has changed
            state_dict = loading.adapted(self, state_dict, must_fit=True)
        return super().load_state_dict(state_dict, strict, assign)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        old_pickles.upgrade(self)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # The one place that every load passes, also that of a model around this one.
        given = {k[len(prefix) :]: state_dict.pop(k) for k in [*state_dict] if k.startswith(prefix)}
        state_dict.update({prefix + k: value for k, value in self._adapted(given, prefix).items()})
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _adapted(self, given: dict[str, Any], prefix: str) -> Mapping[str, Any]:
        """The entries of a state_dict that were under `prefix`, as our layers expect them."""
        return loading.adapted(self, given, must_fit=False)

    def _first_weights(self) -> None:
        """Draw the weights that a new model has."""
        if not self._was_built_empty:
            initialisation.initialise(self)

    def _fill_if_empty(self) -> None:
        """Reset a model that was built on the meta device, once it has memory."""
        if self._was_built_empty and not next(self.parameters()).is_meta:
            initialisation.reset(self)
            self._was_built_empty = False

    def _output(self, x: Tensor, name: str) -> Tensor:
        """(B, H, W, C) -> (B, C, H, W), through the norm `name`."""
        return Engine(self.backend).run_part(
            x,
            'an output norm',
            read=lambda _: backends.OutputNorm(eligibility.norm(self, name, is_after=False)),
            call=lambda x: getattr(self, name)(x).permute(0, 3, 1, 2).contiguous(),
        )

    def _position_embedding(self, height: int, width: int) -> Tensor:
        """(1, H, W, C): the absolute position embedding, resized to the map."""
        grid = self.absolute_pos_embed.reshape(1, *self._pos_grid, -1)
        if type(height) is int and not is_compiling() and (height, width) == self._pos_grid:
            return grid  # bicubic's backward is refused in deterministic mode on CUDA
        resized = F.interpolate(grid.permute(0, 3, 1, 2), (height, width), mode='bicubic')
        return resized.permute(0, 2, 3, 1)
