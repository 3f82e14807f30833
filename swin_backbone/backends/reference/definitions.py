"""What each kind of step computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor

from ..geometry import cut_patches
from ..steps import Attention, Branch, Norm, Patches, Step
from .attention import attend

Attend = Callable[[Tensor, Attention], Tensor]


def compute(x: Tensor, steps: Sequence[Step], attend: Attend = attend) -> Tensor:
    for step in steps:
        if isinstance(step, Attention):
            x = attend(x, step)
        elif isinstance(step, Branch):
            x = _branch(x, step, attend)
        elif isinstance(step, Patches):
            x = cut_patches(x, step.size, step.channels_last).flatten(3)
            x = _norm(F.linear(_norm(x, step.norm, False), *step.linear), step.norm, True)
        else:
            x = _norm(x, step.norm, False).permute(0, 3, 1, 2).contiguous()
    return x


def _branch(x: Tensor, step: Branch, attend: Attend) -> Tensor:
    y = F.linear(_norm(x, step.norm, False), *step.first)
    if step.attention is None:
        y = F.gelu(y)
    else:
        y = attend(y, step.attention._replace(padding=step.first.bias))
    y = _norm(F.linear(y, *step.second), step.norm, True)
    if step.drop is not None:
        y = y * step.drop.scale * step.drop.kept.view(-1, 1, 1, 1)
    return x + y


def _norm(x: Tensor, norm: Norm | None, is_after: bool) -> Tensor:
    if norm is None or norm.is_after != is_after:
        return x
    return F.layer_norm(x, x.shape[-1:], norm.weight, norm.bias, norm.eps)
