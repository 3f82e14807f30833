"""transformers' Swin, SwinV2 and MaskFormer's Swin, and so every model with them as a backbone."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from transformers.activations import GELUActivation

from ..backends import Attention, Windows
from ..backends.geometry import Pair
from ..model import eligibility
from ..model.eligibility import NotFusable
from ..torch_internals import has_hooks
from . import adapter, branches
from .adapter import Adapter, as_map
from .branches import Half, joined, layer

_ASKED_FOR_MAPS = 'it is asked for its attention maps'
_NORMS = ('before', 'after')
_IDLE_OPTIONS = ('output_hidden_states', 'return_dict', 'num_items_in_batch', 'use_cache')


class _Layer(Adapter):
    methods: tuple[str, ...] = ('get_attn_mask', 'maybe_pad')
    takes_tokens = True
    masked = -100.0

    def windows(self, block: Any, x: Tensor) -> Windows:
        shift = int(block.shift_size)
        return Windows(*x.shape[1:3], self.window(block), (shift, shift), masked=self.masked)

    def window(self, block: Any) -> Pair:
        return int(block.window_size), int(block.window_size)  # tensors after torch.jit.trace


class SwinLayer(_Layer):
    methods = (*_Layer.methods, 'cyclic_shift')

    def forward(
        self,
        block: Any,
        hidden_states: Tensor,
        input_dimensions: Pair,
        always_partition: bool = False,
        **kwargs: Any,
    ) -> tuple[Tensor, None]:
        attn = eligibility.plain(block, 'attention', self.library.SwinAttention)
        _check_usual_attention(block, attn, kwargs)
        bias = eligibility.plain(
            attn, 'relative_position_bias', self.library.SwinRelativePositionBias
        )
        mlp = eligibility.plain(block, 'mlp', self.library.SwinMLP)
        eligibility.gelu(mlp, 'activation_fn', GELUActivation)
        eligibility.idle_dropout(block, 'dropout')
        before, after = (eligibility.norm(block, f'layernorm_{n}', False) for n in _NORMS)
        qkv = joined(attn, 'q_proj', 'k_proj', 'v_proj')
        drop_path = branches.drop_path(block, 'drop_path', self.library.SwinDropPath)
        halves = (
            Half(before, qkv, layer(attn, 'o_proj'), drop_path),
            Half(after, layer(mlp, 'fc1'), layer(mlp, 'fc2'), None),
        )
        if not always_partition:  # on a small map, this shrinks the window and ends the shift
            block.set_shift_and_window_size(input_dimensions)
        x = as_map(hidden_states, input_dimensions)
        attention = branches.dot_product(bias, attn.scaling, self.windows(block, x))
        return branches.run_block(self.engine, x, attention, halves).flatten(1, 2), None

    def arguments(self, block: Any, x: Tensor) -> tuple[Any, ...]:
        always_partition = x.shape[1] < block.window_size  # else the host fails on this map
        return *super().arguments(block, x), always_partition


def _check_usual_attention(block: Any, attn: Any, options: dict[str, Any]) -> None:
    implementation = attn.config._attn_implementation or 'eager'
    if options.get('output_attentions', attn.config.output_attentions):
        raise NotFusable(_ASKED_FOR_MAPS)
    if implementation == 'eager' and has_hooks(block):  # the maps are then in the block's result
        raise NotFusable('a hook may read its attention maps')
    if implementation not in ('eager', 'sdpa'):
        raise NotFusable(f'its attn_implementation is {implementation!r}')
    if attn.training and attn.attention_dropout:
        raise NotFusable('its attention has dropout')
    if attn.is_causal:
        raise NotFusable('its attention is causal')
    for name, value in options.items():  # the host hands these on to its attention function
        if name not in _IDLE_OPTIONS and value is not None and value is not False:
            raise NotFusable(f'it is given {name}')


class MaskFormerSwinLayer(_Layer):
    """The layout that SwinV2 has too. `family` begins the names of the host's classes."""

    family, drop_path_class, post_norm = 'MaskFormerSwin', 'MaskFormerDropPath', False

    def forward(
        self,
        block: Any,
        hidden_states: Tensor,
        input_dimensions: Pair,
        output_attentions: bool | None = False,
    ) -> tuple[Tensor]:
        def part(parent: Any, name: str, kind: str) -> Any:
            return eligibility.plain(parent, name, getattr(self.library, self.family + kind))

        if output_attentions:
            raise NotFusable(_ASKED_FOR_MAPS)
        attn = part(block, 'attention', 'Attention')
        core, proj = part(attn, 'self', 'SelfAttention'), part(attn, 'output', 'SelfOutput')
        fc1, fc2 = part(block, 'intermediate', 'Intermediate'), part(block, 'output', 'Output')
        eligibility.gelu(fc1, 'intermediate_act_fn', GELUActivation)
        for owner in (core, proj, fc2):
            eligibility.idle_dropout(owner, 'dropout')
        before, after = (eligibility.norm(block, f'layernorm_{n}', self.post_norm) for n in _NORMS)
        drop = branches.drop_path(block, 'drop_path', getattr(self.library, self.drop_path_class))
        halves = (
            Half(before, joined(core, 'query', 'key', 'value'), layer(proj, 'dense'), drop),
            Half(after, layer(fc1, 'dense'), layer(fc2, 'dense'), drop if self.post_norm else None),
        )
        x = as_map(hidden_states, input_dimensions)
        attention = self.attention(core, self.windows(block, x))
        return (branches.run_block(self.engine, x, attention, halves).flatten(1, 2),)

    def attention(self, core: Any, windows: Windows) -> Attention:
        return branches.dot_product(core, core.attention_head_size**-0.5, windows)


class Swinv2Layer(MaskFormerSwinLayer):
    family, drop_path_class, post_norm = 'Swinv2', 'Swinv2DropPath', True
    masked = -200.0  # it adds its mask twice

    def attention(self, core: Any, windows: Windows) -> Attention:
        return branches.cosine(core, core.continuous_position_bias_mlp, windows)


class Merge(adapter.Merge):
    methods = ('maybe_pad',)
    takes_tokens = True

    def forward(self, merge: Any, input_feature: Tensor, input_dimensions: Pair) -> Tensor:  # type: ignore[override]
        x = as_map(input_feature, input_dimensions)
        return self.engine.step(x, self.read(merge)).flatten(1, 2)


class MergeV2(Merge):
    post_norm = True
