"""Running a copy's own `forward` at a real size, on a map of one or two channels.

Simple functions stand in for its layers, so this takes far less than a real call. What is left is
the copy's own part: how it pads, shifts, cuts and masks, and where it adds.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ...fusion import NotFusable
from ...torch_internals import members
from ..probe import bare_copy
from .calls import Given

CHECKPOINT_FLAGS = ('use_checkpoint', 'with_cp')
Function = Callable[..., Tensor]


class Unsuited(NotFusable):
    """The host itself does not take a map of this size or shape."""


class _StandIn(nn.Module):
    def __init__(self, function: Function, part: nn.Module) -> None:
        super().__init__()
        vars(self).update({**vars(part), **vars(self), 'forward': function})  # with its settings


def noise(*shape: int) -> Tensor:
    return torch.rand(shape, dtype=torch.float32, generator=torch.Generator().manual_seed(0))


def affine(factor: float) -> Function:
    """A stand-in for a norm or an MLP. It maps no value to zero, so padding can be told."""
    return lambda x: (factor * x + 1).contiguous()


def agree(ours: Tensor, theirs: Any) -> bool:
    is_alike = torch.is_tensor(theirs) and ours.shape == theirs.shape
    return is_alike and torch.allclose(ours, theirs.to(ours), rtol=1e-5, atol=1e-5)


def perform(
    module: nn.Module, stand_ins: Mapping[str, Function], x: Tensor, given: Given, **settings: Any
) -> Any:
    """The result of the module's own `forward`, with stand-ins at those paths, and `settings`."""
    skeleton = _skeleton(module, stand_ins)
    settings.update(dict.fromkeys(CHECKPOINT_FLAGS, False))
    vars(skeleton).update({name: v for name, v in settings.items() if name in vars(skeleton)})
    try:
        return type(skeleton).forward(skeleton, x, **given)
    except Exception as error:  # code that we do not know may raise anything
        raise Unsuited(f'a trial of it fails with {type(error).__name__}: {error}') from error


def _skeleton(module: nn.Module, stand_ins: Mapping[str, Function], path: str = '') -> nn.Module:
    skeleton = bare_copy(module, lambda _, tensor: tensor)
    for name, part in members(module).items():
        if path + name in stand_ins:
            part = _StandIn(stand_ins[path + name], part)
        elif part is not None:
            part = _skeleton(part, stand_ins, f'{path}{name}.')
        skeleton.add_module(name, part)
    return skeleton
