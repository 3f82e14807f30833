"""transformers' Swin, SwinV2, MaskFormer's and Donut's, and so every model built on them."""

from __future__ import annotations

import sys
from typing import Any

from torch import Tensor
from transformers.activations import GELUActivation

from ..backends import Norm, Windows
from ..backends.geometry import Pair
from ..fusion import AttentionLayers, Core, Engine, Half, MlpLayers, NotFusable, eligibility
from ..fusion.layers import joined, layer
from ..torch_internals import has_hooks
from . import adapter, readers
from .adapter import Adapter, as_map

_ASKED_FOR_MAPS = 'it is asked for its attention maps'
_IDLE_OPTIONS = ('output_hidden_states', 'return_dict', 'num_items_in_batch', 'use_cache')


class _Layer(Adapter):
    """What every layout of transformers' block shares.

    The options of its `forward` vary with the version. A call that uses one is left to the host.
    """

    methods = ('get_attn_mask', 'maybe_pad', 'cyclic_shift')
    functions = ('window_partition', 'window_reverse', 'eager_attention_forward')
    takes_tokens = True
    post_norm, masked = False, -100
    other_results: tuple[None, ...] = ()

    def __init__(self, host: Any, engine: Engine) -> None:
        super().__init__(host, engine)
        self.family = host.__name__.removesuffix('Layer')  # begins the names of the host's classes
        self.shrinks_window = 'always_partition' in self.parameters
        [self.drop_path] = [v for k, v in vars(self.library).items() if k.endswith('DropPath')]

    def forward(
        self, block: Any, hidden_states: Tensor, input_dimensions: Pair, *args: Any, **kwargs: Any
    ) -> tuple[Any, ...]:
        options = {**dict(zip(self.parameters[2:], args)), **kwargs}
        if not options.pop('always_partition', False) and self.shrinks_window:
            block.set_shift_and_window_size(input_dimensions)  # on a small map, for good
        for name, value in options.items():
            if name not in _IDLE_OPTIONS and value is not None and value is not False:
                is_maps = name == 'output_attentions'
                raise NotFusable(_ASKED_FOR_MAPS if is_maps else f'it is given {name}')
        x, shift = as_map(hidden_states, input_dimensions), int(block.shift_size)
        size, masked = self.window(block), self.masked
        windows = Windows((x.shape[1], x.shape[2]), size, (shift, shift), masked=masked)
        x = self.engine.run_halves(x, *self.read(block, windows))
        return x.flatten(1, 2), *self.other_results

    def read(self, block: Any, windows: Windows) -> tuple[Half, Half]:
        """The block's two halves. Raises NotFusable."""
        raise NotImplementedError

    def part(self, parent: Any, name: str, kind: str) -> Any:
        """The plain submodule `name`, whose class is called the family's name plus `kind`."""
        return eligibility.plain(parent, name, getattr(self.library, self.family + kind))

    def norm(self, block: Any, place: str) -> Norm:
        return eligibility.norm(block, f'layernorm_{place}', self.post_norm)

    def window(self, block: Any) -> Pair:
        return int(block.window_size), int(block.window_size)  # tensors after torch.jit.trace

    def arguments(self, block: Any, x: Tensor) -> tuple[Any, ...]:
        given = super().arguments(block, x)
        if not self.shrinks_window or x.shape[1] >= block.window_size:
            return given
        # A window that has shrunk no longer fits the bias table, and the host fails.
        before = self.parameters.index('always_partition') - len(given)
        return *given, *[None] * before, True


class FlatLayer(_Layer):
    """Swin since transformers gave it `q_proj` and a choice of attention functions."""

    other_results = (None,)

    def read(self, block: Any, windows: Windows) -> tuple[Half, Half]:
        attn, mlp = self.part(block, 'attention', 'Attention'), self.part(block, 'mlp', 'MLP')
        _check_usual_attention(block, attn)
        bias = self.part(attn, 'relative_position_bias', 'RelativePositionBias')
        eligibility.gelu(mlp, 'activation_fn', GELUActivation)
        eligibility.idle_dropout(block, 'dropout')
        qkv = joined(attn, 'q_proj', 'k_proj', 'v_proj')
        drop = readers.drop_path(block, 'drop_path', self.drop_path)
        core, proj = readers.dot_product(bias, attn.scaling, windows), layer(attn, 'o_proj')
        return (
            Half(self.norm(block, 'before'), AttentionLayers(qkv, core, proj), drop),
            Half(self.norm(block, 'after'), MlpLayers(layer(mlp, 'fc1'), layer(mlp, 'fc2')), None),
        )


def _check_usual_attention(block: Any, attn: Any) -> None:
    implementation = attn.config._attn_implementation or 'eager'
    if attn.config.output_attentions:
        raise NotFusable(_ASKED_FOR_MAPS)
    if implementation == 'eager' and has_hooks(block):  # the maps are then in the block's result
        raise NotFusable('a hook may read its attention maps')
    if implementation not in ('eager', 'sdpa'):
        raise NotFusable(f'its attn_implementation is {implementation!r}')
    if attn.training and attn.attention_dropout:
        raise NotFusable('its attention has dropout')
    if attn.is_causal:
        raise NotFusable('its attention is causal')


class NestedLayer(_Layer):
    """The layout with `attention.self.query`, which Swin itself had in earlier versions."""

    def read(self, block: Any, windows: Windows) -> tuple[Half, Half]:
        attn = self.part(block, 'attention', 'Attention')
        inner = self.part(attn, 'self', 'SelfAttention')
        proj = self.part(attn, 'output', 'SelfOutput')
        fc1 = self.part(block, 'intermediate', 'Intermediate')
        fc2 = self.part(block, 'output', 'Output')
        eligibility.gelu(fc1, 'intermediate_act_fn', GELUActivation)
        for owner in (inner, proj, fc2):
            eligibility.idle_dropout(owner, 'dropout')
        qkv = joined(inner, 'query', 'key', 'value')
        drop = readers.drop_path(block, 'drop_path', self.drop_path)
        attention = AttentionLayers(qkv, self.core(inner, windows), layer(proj, 'dense'))
        mlp = MlpLayers(layer(fc1, 'dense'), layer(fc2, 'dense'))
        return (
            Half(self.norm(block, 'before'), attention, drop),
            Half(self.norm(block, 'after'), mlp, drop if self.post_norm else None),
        )

    def core(self, inner: Any, windows: Windows) -> Core:
        return readers.dot_product(inner, inner.attention_head_size**-0.5, windows)


class NestedLayerV2(NestedLayer):
    post_norm, masked = True, -200  # it adds its mask twice

    def core(self, inner: Any, windows: Windows) -> Core:
        return readers.cosine(inner, inner.continuous_position_bias_mlp, windows)


def swin_layer(host: type, engine: Engine) -> Adapter:
    """The adapter for `SwinLayer` in the layout that the installed version has."""
    is_flat = hasattr(sys.modules[host.__module__], 'SwinMLP')
    return (FlatLayer if is_flat else NestedLayer)(host, engine)


class Merge(adapter.Merge):
    methods = ('maybe_pad',)
    takes_tokens = True

    def forward(self, merge: Any, input_feature: Tensor, input_dimensions: Pair) -> Tensor:  # type: ignore[override]
        x = as_map(input_feature, input_dimensions)
        return self.engine.run(x, self.read(merge)).flatten(1, 2)


class MergeV2(Merge):
    post_norm = True
