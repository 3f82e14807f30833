"""Reading the parts that most hosts have in common: drop-path, and V1's and V2's attention."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from ..backends import Attention, DropPath, Windows, geometry
from ..backends.reference.attention import bounded_bias, bounded_temperature
from ..fusion import Core, Drop, Layer, NotFusable, eligibility
from ..fusion.layers import weights
from . import buffers


def drop_path(parent: nn.Module, name: str, kind: type, rate: str = 'drop_prob') -> Drop | None:
    """The host's drop-path module, whose attribute `rate` says how often; None if it is idle."""
    module = eligibility.plain(parent, name, kind, nn.Identity)
    if not (module.training and getattr(module, rate, 0)):
        return None

    def draw(x: Tensor, dtype: torch.dtype) -> DropPath:
        # The host's own module on ones: the same draws, whichever way it makes them.
        ones = x.new_ones((x.shape[0],) + (1,) * (x.dim() - 1), dtype=dtype)
        return DropPath(module(ones).flatten(), 1.0)

    return Drop(draw, module)


def dot_product(owner: Any, scale: float, windows: Windows, index: Tensor | None = None) -> Core:
    """V1's attention, from the module that has the bias table and, unless given, its index."""
    table = eligibility.tensor(owner.relative_position_bias_table)
    _check_table(len(table), owner, windows, index)
    return Core(windows, lambda: Attention(table, None, None, float(scale), windows))


def cosine(owner: Any, bias_mlp: nn.Module, windows: Windows, index: Tensor | None = None) -> Core:
    """V2's attention, from the module that has the temperature and the offsets."""
    logit_scale, offsets = eligibility.tensor(owner.logit_scale), owner.relative_coords_table
    _check_table(offsets.numel() // offsets.shape[-1], owner, windows, index)

    def read() -> Attention:
        table = bounded_bias(bias_mlp(offsets).flatten(0, -2))
        return Attention(table, bounded_temperature(logit_scale), None, 1.0, windows)

    return Core(windows, read)


def qkv_with_two_biases(owner: Any) -> Layer:
    """V2's first layer as its authors have it: a weight that is read, and no learned bias for k."""
    if owner.q_bias is None:
        return weights(owner.qkv.weight, None)
    k_bias = getattr(owner, 'k_bias', None)
    k_bias = torch.zeros_like(owner.v_bias) if k_bias is None else k_bias
    return weights(owner.qkv.weight, torch.cat([owner.q_bias, k_bias, owner.v_bias]))


def _check_table(rows: int, owner: Any, windows: Windows, index: Tensor | None) -> None:
    size = windows.table_size or windows.size
    if rows != geometry.table_rows(size):
        raise NotFusable('its window is not that of its bias table')
    if not buffers.is_usual_index(owner.relative_position_index if index is None else index, *size):
        raise NotFusable('its relative_position_index is not the usual one')
