"""A value that changes whenever a copy may have come to compute something else."""

from __future__ import annotations

import inspect
from collections.abc import Container, Hashable, Iterator, Mapping
from functools import cache
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from ...torch_internals import has_hooks, members, own_tensors, tree_leaves
from ..switched import host_class

SIZE_ATTRIBUTES = ('H', 'W', 'input_resolution')  # a rehearsal judges these
_LEFT_OUT = {*vars(nn.Module()), *SIZE_ATTRIBUTES, 'drop_prob'}  # drop-path is called, not read
_PLAIN = {bool, int, float, str, type(None)}
_LONGEST = 16  # of a list whose items count
_FRAMEWORKS = ('builtins', 'abc', 'torch', 'mmengine')


def parts(module: nn.Module, called: Container[str], path: str = '') -> Iterator[tuple[str, Any]]:
    """The submodules by path, without what is inside those at the paths `called`."""
    for name, part in members(module).items():
        if part is not None:
            yield path + name, part
            if path + name not in called:
                yield from parts(part, called, f'{path}{name}.')


def fingerprint(module: nn.Module, called: Container[str]) -> tuple[Hashable, ...]:
    """The classes, code and settings of a module and its parts, and no weight's value.

    We call the parts at the paths `called` unless they are plain, so their insides may change.
    """
    found: list[Hashable] = []
    for path, part in (('', module), *parts(module, called)):
        kind: Any = host_class(part)
        found += path, kind
        if path in called:
            found.append(has_hooks(part))
            continue
        for name, value in vars(part).items():
            if name not in _LEFT_OUT:
                found += name, summary(value)
        found += [name for name, value in own_tensors(part).items() if value is not None]
        found += [summary(namespace.get(name)) for namespace, name in _code_of(kind)]
    return tuple(found)


def tensors_held(module: nn.Module, called: Container[str]) -> list[Tensor]:
    """Every tensor in the attributes of a module and its parts, and in their files' variables."""
    values = []
    for path, part in (('', module), *parts(module, called)):
        if path not in called:
            kind: Any = part.__class__
            values += [*vars(part).values(), *(space.get(n) for space, n in _code_of(kind))]
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def summary(value: Any) -> Hashable:
    """A number, a text or a function as it is; of anything larger, its kind and its flags."""
    kind: Any = type(value)
    if kind in _PLAIN or inspect.isroutine(value):
        return value
    if isinstance(value, (tuple, list)):
        return kind, len(value), *map(summary, value[:_LONGEST])
    if isinstance(value, (Tensor, ModuleType, type)):
        return kind
    items = value if isinstance(value, dict) else getattr(value, '__dict__', {})
    return kind, len(items), *[flag for flag in items.values() if type(flag) is bool]


@cache
def _code_of(kind: Any) -> list[tuple[Mapping[str, Any], str]]:
    """Where the class's methods are, and the functions and flags of its file that they name."""
    places: dict[tuple[int, str], Mapping[str, Any]] = {}
    for owner in kind.__mro__:
        if owner.__module__.partition('.')[0] in _FRAMEWORKS:
            continue
        for name, method in vars(owner).items():
            if inspect.isfunction(method) and name != '__init__':
                places[id(owner), name] = vars(owner)
                for named in method.__globals__.keys() & method.__code__.co_names:
                    places[id(method.__globals__), named] = method.__globals__
    return [(namespace, name) for (_, name), namespace in places.items()]
