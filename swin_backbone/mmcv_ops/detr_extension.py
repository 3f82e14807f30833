"""What Deformable DETR's copies and Grounding DINO find in place of their compiled op.

`swin-backbone setup` installs a module `MultiScaleDeformableAttention` that imports these two
names. Installed copies of it outlive upgrades of this package, so the names keep their place.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from . import compiled_modules, deform_attention

MODULE = 'MultiScaleDeformableAttention'


def ms_deform_attn_forward(value: Tensor, *others: Any) -> Tensor:
    compiled = _compiled(value.device)
    return (compiled or deform_attention).ms_deform_attn_forward(value, *others)


def ms_deform_attn_backward(value: Tensor, *others: Any) -> list[Tensor]:
    compiled = _compiled(value.device)
    gradients: Callable[..., list[Tensor]] = deform_attention.ms_deform_attn_gradients
    return (compiled.ms_deform_attn_backward if compiled else gradients)(value, *others)


@cache
def _compiled(device: torch.device) -> ModuleType | None:
    """The op that the user has built, if there is one that works on this device."""
    ones = torch.ones(1, 1, 1, 1, 1, 2, dtype=torch.float32, device=device)
    levels = torch.tensor([[1, 1]], device=device), torch.tensor([0], device=device)

    def works(module: Any) -> bool:
        samples = ones / 2, ones[..., 0].contiguous()
        return bool(module.ms_deform_attn_forward(ones[0, 0], *levels, *samples, 1).eq(1).all())

    return compiled_modules.working(MODULE, sys.path, works)
