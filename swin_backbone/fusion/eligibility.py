"""Reading a module's weights for a back end, where that is the same as calling the module.

Users wrap, hook, patch, quantise and replace submodules. A fast path that ignored this would
change their results silently, so each reader raises `NotFusable` unless its module is plain.
"""

from __future__ import annotations

from typing import Any

from torch import nn

from ..backends import Linear, Norm
from ..torch_internals import PLAIN_TENSORS, constant_when_compiled, has_hooks, members


class NotFusable(Exception):
    """Raised where a part's modules must be called. Its text is the cause, for the log."""


class LeftUnfused(NotFusable):
    """The same, where the user has changed nothing and can change nothing, so it is not logged."""


def plain(parent: Any, name: str, *kinds: type) -> Any:
    """The submodule `name`, if it is exactly one of `kinds`, unwatched and unpatched."""
    module: Any = members(parent).get(name)
    if type(module) not in kinds:
        raise NotFusable(f'{_label(parent, name)} is a {_class_name(module, kinds)}')
    if has_hooks(module):
        raise NotFusable(f'{_label(parent, name)} has a hook')
    if 'forward' in module.__dict__ or is_patched(type(module), 'forward'):
        raise NotFusable(f'the forward of {_label(parent, name)} is patched')
    return module


@constant_when_compiled
def is_patched(kind: type, method: str) -> bool:
    """Whether a method was written somewhere else than the class that holds it."""
    for owner in kind.__mro__:
        if method in owner.__dict__:
            return _home(owner.__dict__[method]) != owner.__module__
    return True


def sequence(parent: Any, name: str, length: int) -> Any:
    """The submodule `name`, if it is a plain container of `length` layers."""
    module = plain(parent, name, nn.Sequential)
    if len(members(module)) != length:
        raise NotFusable(f'{_label(parent, name)} has {len(module)} layers')
    return module


def linear(parent: Any, name: str) -> Linear:
    """The weights of a plain `nn.Linear`."""
    module = plain(parent, name, nn.Linear)
    return Linear(*_weight_and_bias(module, parent, name))


def norm(parent: Any, name: str, is_after: bool) -> Norm:
    """The weights of a plain `nn.LayerNorm` over the channels."""
    module = plain(parent, name, nn.LayerNorm)
    weight, bias = _weight_and_bias(module, parent, name)
    if bias is None or weight.dim() != 1:
        raise NotFusable(f'{_label(parent, name)} is not the standard LayerNorm')
    return Norm(weight, bias, module.eps, is_after)


def gelu(parent: Any, name: str) -> None:
    """Check that the submodule `name` is the exact GELU."""
    if getattr(plain(parent, name, nn.GELU), 'approximate', 'none') != 'none':
        raise NotFusable(f'{_label(parent, name)} is an approximate GELU')


def softmax(parent: Any, name: str) -> None:
    """Check that the submodule `name` is a softmax over the keys."""
    if plain(parent, name, nn.Softmax).dim != -1:
        raise NotFusable('the softmax is over another axis')


def idle_dropout(parent: Any, *names: str) -> None:
    """Check that each of these submodules is a dropout that drops nothing now."""
    for name in names:
        module = plain(parent, name, nn.Dropout)
        if module.training and module.p:
            raise NotFusable(f'{_label(parent, name)} is a Dropout with p={module.p}')


def patch_projection(parent: Any, name: str, patch: tuple[int, int]) -> Linear:
    """A convolution that only cuts patches, as a linear layer on (C, dy, dx)."""
    conv = plain(parent, name, nn.Conv2d)
    shape = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
    if shape != (patch, patch, (0, 0), (1, 1), 1):
        raise NotFusable(f'{_label(parent, name)} does more than cut patches')
    weight, bias = _weight_and_bias(conv, parent, name)
    return Linear(weight.flatten(1), bias)


def _weight_and_bias(module: Any, parent: Any, name: str) -> tuple[Any, Any]:
    weight, bias = module.weight, module.bias
    for value in (weight, weight if bias is None else bias):
        if type(value) not in PLAIN_TENSORS:  # quantisers swap in subclasses
            raise NotFusable(f'{_label(parent, name)} holds a {type(value).__name__}')
    return weight, bias


def _label(parent: Any, name: str) -> str:
    return f'{type(parent).__name__}.{name}'


def _class_name(module: Any, kinds: tuple[type, ...]) -> str:
    """The name of the module's class: in full if one of `kinds` has it too, as peft's `Linear`."""
    kind = type(module)
    is_alike = kind.__name__ in [other.__name__ for other in kinds]
    return f'{kind.__module__}.{kind.__name__}' if is_alike else kind.__name__


def _home(function: Any) -> str | None:
    """The Python module in which a function was written."""
    try:
        return function.__globals__['__name__']  # and not `__module__`, which wraps() copies
    except (AttributeError, KeyError):
        return None
