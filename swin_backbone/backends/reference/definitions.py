"""What each kind of step computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor

from ..geometry import cut_patches
from ..steps import (
    Attention,
    BiasMlp,
    Branch,
    DropPath,
    FeedForward,
    Norm,
    OutputNorm,
    Patches,
    Step,
)
from .attention import attend, bounded_bias
from .operators import OPERATORS

Attend = Callable[[Tensor, Attention], Tensor]
Function = Callable[[Tensor], Tensor]


def compute(x: Tensor, steps: Sequence[Step], attend: Attend = attend) -> Tensor:
    """Apply `steps` to `x` in turn. `attend` computes the attention in them."""
    for step in steps:
        if isinstance(step, Attention):
            x = attend(x, step)
        elif isinstance(step, Branch):
            x = _branch(x, step, attend)
        elif isinstance(step, Patches):
            x = _patches(x, step)
        elif isinstance(step, BiasMlp):
            x = bounded_bias(F.linear(F.linear(x, *step.first).relu(), *step.second))
        elif isinstance(step, OutputNorm):
            x = layer_norm(x, step.norm).permute(0, 3, 1, 2).contiguous()
        elif isinstance(step, FeedForward):
            x = x + F.linear(F.linear(x, *step.first).relu(), *step.second)
            if step.norm is not None:
                x = layer_norm(x, step.norm)
        else:
            x = OPERATORS[type(step)](x, step)
    return x


def residual(
    x: Tensor, norm: Function, layers: Function, drop_path: Function | None, post_norm: bool
) -> Tensor:
    """Half a block: one line of the paper's equation 3. V2 puts the norm after the layers."""
    y = norm(layers(x)) if post_norm else layers(norm(x))
    return x + (y if drop_path is None else drop_path(y))


def layer_norm(x: Tensor, norm: Norm) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], norm.weight, norm.bias, norm.eps)


def dropped(y: Tensor, drop: DropPath | None) -> Tensor:
    """A branch's result after drop-path: zero for some images, and scaled up for the others."""
    if drop is None:
        return y
    return (y.transpose(0, -1) * drop.scale * drop.kept.view(-1)).transpose(0, -1)  # fx has no rank


def _branch(x: Tensor, step: Branch, attend: Attend) -> Tensor:
    def layers(y: Tensor) -> Tensor:
        y = F.linear(y, *step.first)
        if step.attention is None:
            y = F.gelu(y)
        else:
            y = attend(y, step.attention._replace(padding=step.first.bias))
        return F.linear(y, *step.second)

    return residual(
        x,
        norm=lambda y: layer_norm(y, step.norm),
        layers=layers,
        drop_path=lambda y: dropped(y, step.drop),
        post_norm=step.norm.is_after,
    )


def _patches(x: Tensor, step: Patches) -> Tensor:
    x = cut_patches(x, step.size, step.channels_last).flatten(3)
    if step.norm is None:
        return F.linear(x, *step.linear)
    if step.norm.is_after:
        return layer_norm(F.linear(x, *step.linear), step.norm)
    return F.linear(layer_norm(x, step.norm), *step.linear)
