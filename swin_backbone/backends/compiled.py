"""Steps under torch.compile: standard operators, which it fuses itself, around our attention."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

import torch
from torch import Tensor

from ..torch_internals import allows_tf32, constant_when_compiled
from . import reference
from .interface import Case
from .selection import select
from .steps import Attention, Step


def compute(requested: str, steps: Sequence[Step], x: Tensor) -> Tensor:
    """Apply `steps` to `x` in turn, with attention as the operator of `custom_op.py`."""

    def attend(qkv: Tensor, attention: Attention) -> Tensor:
        table, temperature, padding, scale, windows, is_cut = attention
        name = _attention_backend(requested, qkv.device, qkv.dtype, *_constants(qkv, attention))
        table_size = windows.table_size or windows.size
        geometry = [*windows.extent, *windows.size, *windows.shift, *table_size]
        flags = [windows.shifts_first, is_cut]
        tensors = (qkv.flatten(1, -2), table, temperature, padding)
        out, _ = torch.ops.swin_backbone.attention(
            name, *tensors, scale, windows.masked, geometry, flags
        )
        return out.unflatten(1, qkv.shape[1:-1])

    return reference.compute(x, steps, attend)


def _constants(qkv: Tensor, attention: Attention) -> list[int]:
    """Whether it is V2, the width, the heads, and the sides of the window and of the table's.

    None is symbolic: the compiler passes only plain constants to a function that it does not trace.
    """
    windows = attention.windows
    sides = [*windows.size, *(windows.table_size or windows.size)]
    sizes = [qkv.shape[-1] // 3, attention.table.shape[1], *sides]
    return [attention.temperature is not None] + [range(size).stop for size in sizes]


@constant_when_compiled
def _attention_backend(
    requested: str, device: torch.device, dtype: torch.dtype, *constants: int
) -> str:
    """Register the operator, and return the name of the back end that it is to run."""
    importlib.import_module(f'{__package__}.custom_op')
    is_cosine, width, heads, *sides = constants
    size, table_size = tuple(sides[: len(sides) // 2]), tuple(sides[len(sides) // 2 :])
    tf32 = device.type == 'cuda' and dtype is torch.float32 and allows_tf32()
    case = Case(Attention, device, dtype, dtype, width, 0, None, heads, size, bool(is_cosine), tf32)
    return select(requested, case._replace(table_size=None if table_size == size else table_size))
