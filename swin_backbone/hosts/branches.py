"""The two branches of a host's block, put together from wherever the host keeps their layers.

A branch whose linear layers are plain is one step. Where they are wrapped or hooked, as by LoRA,
they are called on the tensors that the host would give them, with fused attention between them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..backends import Attention, Branch, DropPath, Linear, Norm, Windows, geometry
from ..backends.steps import normed_dtype
from ..model import eligibility
from ..model.eligibility import NotFusable
from ..model.fusion import Part
from ..torch_internals import compute_dtype
from . import buffers
from .adapter import Engine


class Layer(NamedTuple):
    """A linear layer, both ways."""

    read: Callable[[], Linear]  # raises NotFusable
    call: Callable[[Tensor], Tensor]


class Core(NamedTuple):
    """The attention between two layers. Reading may call V2's bias MLP, so it waits its turn."""

    windows: Windows
    read: Callable[[], Attention]


class Half(NamedTuple):
    """Where one branch's layers are."""

    norm: Norm
    first: Layer
    second: Layer
    drop_path: nn.Module | None


def layer(parent: Any, name: str, *kinds: type) -> Layer:
    """A layer that the host calls."""
    return Layer(lambda: eligibility.linear(parent, name, *kinds), getattr(parent, name))


def weights(weight: Tensor, bias: Tensor | None) -> Layer:
    """A layer that the host does not call, so that its hooks and wrappers have no effect."""
    linear = Linear(eligibility.tensor(weight), None if bias is None else eligibility.tensor(bias))
    return Layer(lambda: linear, lambda x: F.linear(x, weight, bias))


def joined(parent: Any, *names: str) -> Layer:
    """Separate layers for q, k and v, as one."""

    def read() -> Linear:
        parts = [eligibility.linear(parent, name) for name in names]
        weight = torch.cat([part.weight for part in parts])
        if all(part.bias is None for part in parts):
            return Linear(weight, None)
        return Linear(
            weight, torch.cat([w.new_zeros(len(w)) if b is None else b for w, b in parts])
        )

    return Layer(read, lambda x: torch.cat([getattr(parent, name)(x) for name in names], -1))


def drop_path(parent: Any, name: str, kind: type, rate: str = 'drop_prob') -> nn.Module | None:
    """The host's module, unless it drops nothing now."""
    module = eligibility.plain(parent, name, kind, nn.Identity)
    return module if module.training and getattr(module, rate, 0) else None


def dot_product(owner: Any, scale: float, windows: Windows) -> Core:
    """V1's attention, from the module that has the bias table and its index."""
    table = eligibility.tensor(owner.relative_position_bias_table)
    _check_table(len(table), owner, windows)
    return Core(windows, lambda: Attention(table, None, None, float(scale), windows))


def cosine(owner: Any, bias_mlp: nn.Module, windows: Windows) -> Core:
    """V2's attention, from the module that has the temperature and the offsets."""
    logit_scale, offsets = eligibility.tensor(owner.logit_scale), owner.relative_coords_table
    _check_table(offsets.numel() // 2, owner, windows)

    def read() -> Attention:
        table = 16 * bias_mlp(offsets).flatten(0, -2).sigmoid()
        temperature = logit_scale.clamp(max=math.log(100)).exp().flatten()
        return Attention(table, temperature, None, 1.0, windows)

    return Core(windows, read)


def _check_table(rows: int, owner: Any, windows: Windows) -> None:
    if rows != geometry.table_rows(windows.size):
        raise NotFusable('its window is not that of its bias table')
    if not buffers.is_usual_index(owner.relative_position_index, *windows.size):
        raise NotFusable('its relative_position_index is not the usual one')


def run_block(
    engine: Engine,
    x: Tensor,
    core: Core,
    halves: tuple[Half, Half],
    *,
    flat_mlp: bool = True,
    recompute: bool = False,
) -> Tensor:
    """(B, H, W, C) -> (B, H, W, C). With `flat_mlp`, the host's MLP takes (B, H * W, C)."""

    def attend(x: Tensor) -> Tensor:
        qkv = halves[0].first.call(geometry.partition(x, core.windows))
        attended = engine.step(qkv, core.read()._replace(is_cut=True))
        return geometry.assemble(halves[0].second.call(attended), core.windows)

    def mlp(x: Tensor) -> Tensor:
        hidden = halves[1].first.call(x.flatten(1, 2) if flat_mlp else x)
        return halves[1].second.call(F.gelu(hidden)).reshape(x.shape)

    first = _part('attention', halves[0], core, attend)
    return engine.block(x, first, _part('the MLP', halves[1], None, mlp), recompute)


def _part(name: str, half: Half, core: Core | None, middle: Callable[[Tensor], Tensor]) -> Part:
    norm = half.norm

    def read(x: Tensor) -> Branch:
        first, second = half.first.read(), half.second.read()
        if core is not None and len(first.weight) != 3 * x.shape[3]:
            raise NotFusable('its heads together are not as wide as a token')
        attention = None if core is None else core.read()
        if half.drop_path is None:
            return Branch(norm, first, second, attention, None)
        # The host's own module on ones: the same draws, whichever way it makes them.
        ones = x.new_ones((x.shape[0], 1, 1, 1), dtype=normed_dtype(norm, x, compute_dtype(x)))
        return Branch(norm, first, second, attention, DropPath(half.drop_path(ones).flatten(), 1.0))

    def normalise(x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[3:], norm.weight, norm.bias, norm.eps)

    def call(x: Tensor) -> Tensor:
        y = normalise(middle(x)) if norm.is_after else middle(normalise(x))
        return x + (y if half.drop_path is None else half.drop_path(y))

    return Part(name, read, call)
