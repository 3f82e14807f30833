"""The layers inside half a block, each of which can be read as weights or called as a module.

Plain layers are read, and the half becomes one step. Layers that are wrapped or hooked, as by LoRA,
are called on the tensors that their model would give them, with fused attention between them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..backends import Attention, Linear, Windows, geometry
from . import eligibility
from .eligibility import NotFusable

RunStep = Callable[[Tensor, Attention], Tensor]


class Layer(NamedTuple):
    """A linear layer, as its weights and as a function."""

    read: Callable[[], Linear]  # raises NotFusable
    call: Callable[[Tensor], Tensor]


class Core(NamedTuple):
    """The attention between two linear layers."""

    windows: Windows
    read: Callable[[], Attention]  # a function, since V2's bias MLP must be called in its turn


class AttentionLayers(NamedTuple):
    """The inside of a block's first half."""

    qkv: Layer
    core: Core
    proj: Layer

    def read(self, x: Tensor) -> tuple[Linear, Linear, Attention | None]:
        """The weights for a `Branch` on the map `x`. Raises NotFusable."""
        qkv, proj = self.qkv.read(), self.proj.read()
        if qkv.weight.shape[0] != 3 * x.shape[-1]:
            raise NotFusable('its heads together are not as wide as a token')
        return qkv, proj, self.core.read()

    def call(self, x: Tensor, run: RunStep) -> Tensor:
        """Call both layers on the windows of `x`, and `run` the attention between them."""
        qkv = self.qkv.call(geometry.partition(x, self.core.windows))
        attended = run(qkv, self.core.read()._replace(is_cut=True))
        return geometry.assemble(self.proj.call(attended), self.core.windows)


class MlpLayers(NamedTuple):
    """The inside of a block's second half: two layers with GELU between them."""

    expand: Layer
    contract: Layer
    takes_tokens: bool = True  # they are called on (B, tokens, C), and not on the map

    def read(self, x: Tensor) -> tuple[Linear, Linear, Attention | None]:
        """The weights for a `Branch` on the map `x`. Raises NotFusable."""
        return self.expand.read(), self.contract.read(), None

    def call(self, x: Tensor, run: RunStep) -> Tensor:
        """Call both layers on `x`. Nothing is left for `run` to fuse."""
        hidden = self.expand.call(x.flatten(1, -2) if self.takes_tokens else x)
        return self.contract.call(F.gelu(hidden)).reshape(x.shape)


def layer(parent: nn.Module, name: str, *kinds: type) -> Layer:
    """The submodule `name`. It is read only if it is a plain `nn.Linear` or one of `kinds`."""
    return Layer(
        lambda: eligibility.linear(parent, name, *kinds), lambda x: getattr(parent, name)(x)
    )


def weights(weight: Tensor, bias: Tensor | None) -> Layer:
    """A layer that its model reads and never calls, so that hooks and wrappers have no effect."""
    linear = Linear(eligibility.tensor(weight), None if bias is None else eligibility.tensor(bias))
    return Layer(lambda: linear, lambda x: F.linear(x, weight, bias))


def joined(parent: nn.Module, *names: str) -> Layer:
    """Separate layers for q, k and v, as one."""

    def read() -> Linear:
        parts = [eligibility.linear(parent, name) for name in names]
        weight = torch.cat([part.weight for part in parts])
        if all(part.bias is None for part in parts):
            return Linear(weight, None)
        biases = [w.new_zeros(len(w)) if bias is None else bias for w, bias in parts]
        return Linear(weight, torch.cat(biases))

    return Layer(read, lambda x: torch.cat([getattr(parent, name)(x) for name in names], -1))


def plus_bias(linear: Linear, bias: Tensor | None) -> Linear:
    """`linear` with one more bias added to its result, as V2 adds those of q and v."""
    if bias is None:
        return linear
    return Linear(linear.weight, bias if linear.bias is None else linear.bias + bias)


def nested_mlp(ffn: nn.Module, sequential: type = nn.Sequential, *kinds: type) -> MlpLayers:
    """The layers of an MLP that is laid out as mmcv's `FFN`, as ours is. Raises NotFusable."""
    layers = eligibility.sequence(ffn, 'layers', 3, sequential)
    expand = eligibility.sequence(layers, '0', 3, sequential)
    eligibility.gelu(expand, '1')
    eligibility.idle_dropout(expand, '2')
    eligibility.idle_dropout(layers, '2')
    return MlpLayers(layer(expand, '0', *kinds), layer(layers, '1', *kinds))
