"""The layers inside half a block.

Plain layers are read, and the half becomes one step. Layers that are wrapped or hooked, as by LoRA,
are called on the tensors that their model would give them, with fused attention between them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from ..backends import Attention, Linear, Windows, geometry
from . import eligibility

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
        return self.qkv.read(), self.proj.read(), self.core.read()

    def call(self, x: Tensor, run: RunStep) -> Tensor:
        """Call both layers on the windows of `x`, and `run` the attention between them."""
        qkv = self.qkv.call(geometry.partition(x, self.core.windows))
        attended = run(qkv, self.core.read()._replace(is_cut=True))
        return geometry.assemble(self.proj.call(attended), self.core.windows)


class MlpLayers(NamedTuple):
    """The inside of a block's second half: two layers with GELU between them."""

    expand: Linear
    contract: Linear

    def read(self, x: Tensor) -> tuple[Linear, Linear, Attention | None]:
        """The weights for a `Branch` on the map `x`."""
        return self.expand, self.contract, None


def plus_bias(linear: Linear, bias: Tensor | None) -> Linear:
    """`linear` with one more bias added to its result, as V2 adds those of q and v."""
    if bias is None:
        return linear
    return Linear(linear.weight, bias if linear.bias is None else linear.bias + bias)


def nested_mlp(ffn: nn.Module) -> MlpLayers:
    """The layers of an MLP that is laid out as mmcv's `FFN`, as ours is. Raises NotFusable."""
    layers = eligibility.sequence(ffn, 'layers', 3)
    expand = eligibility.sequence(layers, '0', 3)
    eligibility.gelu(expand, '1')
    eligibility.idle_dropout(expand, '2')
    eligibility.idle_dropout(layers, '2')
    return MlpLayers(eligibility.linear(expand, '0'), eligibility.linear(layers, '1'))
