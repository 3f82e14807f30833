"""Reading the parts that most hosts have in common: drop-path, and V1's and V2's attention."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from ..backends import Attention, DropPath, Windows, geometry
from ..backends.reference.attention import bounded_bias, bounded_temperature
from ..fusion import Core, Drop, NotFusable, eligibility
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


def dot_product(owner: Any, scale: float, windows: Windows) -> Core:
    """V1's attention, from the module that has the bias table and its index."""
    table = eligibility.tensor(owner.relative_position_bias_table)
    _check_table(len(table), owner, windows)
    return Core(windows, lambda: Attention(table, None, None, float(scale), windows))


def cosine(owner: Any, bias_mlp: nn.Module, windows: Windows) -> Core:
    """V2's attention, from the module that has the temperature and the offsets."""
    logit_scale, offsets = eligibility.tensor(owner.logit_scale), owner.relative_coords_table
    _check_table(offsets.numel() // offsets.shape[-1], owner, windows)

    def read() -> Attention:
        table = bounded_bias(bias_mlp(offsets).flatten(0, -2))
        return Attention(table, bounded_temperature(logit_scale), None, 1.0, windows)

    return Core(windows, read)


def _check_table(rows: int, owner: Any, windows: Windows) -> None:
    if rows != geometry.table_rows(windows.size):
        raise NotFusable('its window is not that of its bias table')
    if not buffers.is_usual_index(owner.relative_position_index, *windows.size):
        raise NotFusable('its relative_position_index is not the usual one')
