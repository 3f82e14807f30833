"""All that a traced call has read, in a form that is quick to read again."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from operator import itemgetter
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import torch

from ...torch_internals import PLAIN_TENSORS

MISSING: Any = type('Missing', (), {})()  # in place of an attribute or an item that is not there
_OTHER = object()
# Values that cannot change and run nobody's code. Traced code gets them as they are.
_PLAIN = {type(None), type(...), type(NotImplemented), bool, int, float, str, bytes, range}
_PLAIN |= {torch.Size, torch.dtype, torch.device, torch.memory_format, torch.layout}
_BY_IDENTITY = (FunctionType, BuiltinFunctionType, type, ModuleType, Enum)
Reader = Callable[[Any, Any], Any]  # (an earlier value, a key) -> a value


def is_plain(value: Any) -> bool:
    return type(value) in _PLAIN or _is_numpy_number(type(value))


def _is_numpy_number(kind: type) -> bool:
    if kind.__module__ != 'numpy':
        return False
    return issubclass(kind, (sys.modules['numpy'].number, sys.modules['numpy'].bool_))


def summary(value: Any) -> Any:
    """What must stay the same of a value, beyond what is read from it."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if kind in PLAIN_TENSORS:
        return kind, value.shape, value.dtype, value.device, value.requires_grad, value.layout
    if kind is tuple:
        return [summary(item) for item in value]
    if issubclass(kind, _BY_IDENTITY):
        return kind, id(value)
    if kind.__module__ == 'numpy':
        return kind, value if _is_numpy_number(kind) else id(value)
    return kind


class Guards:
    """Reads of two sorts.

    A *pin* is of a class, a function or a file, and must give the very same object. A *read* starts
    from an earlier value, and so at last from the module or its arguments. It must give a value of
    the same `summary`. Reads hold no module and no weight, so copies of a module share them.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self.values = list(roots)  # and then the result of each read
        self._pins: dict[tuple[int, Any], tuple[Any, Any, Any]] = {}
        self._getters: dict[int, Any] = {}
        self._reads: list[tuple[int, Reader, Any, Any, Any]] = []
        self._places: dict[tuple[int, Reader, Any], int] = {}
        self._objects = {0: 0}  # for each place of an object, the first place of that object
        self._first_places = {id(roots[0]): 0}
        self._kept: list[Any] = []  # so that no other object gets their ids

    def pin_item(self, owner: Any, namespace: Any, key: str) -> Any:
        """The item `key` of `namespace`, which is that of a class or a file; or MISSING."""
        if id(owner) not in self._getters:
            self._getters[id(owner)] = namespace.get
        return self._pin(owner, self._getters[id(owner)], key)

    def pin_attribute(self, owner: Any, name: str) -> Any:
        """An attribute that Python itself provides, such as a function's code."""
        return self._pin(owner, partial(getattr, owner), name)

    def _pin(self, owner: Any, get: Any, key: str) -> Any:
        if (id(owner), key) not in self._pins:
            self._pins[id(owner), key] = get, key, get(key, MISSING)
        return self._pins[id(owner), key][2]

    def place_of(self, value: Any) -> int:
        """A place in `values` for what a pin has given, or for any constant."""
        return self._add(0, _second, value)

    def read(self, source: int, reader: Reader, key: Any = None) -> int:
        """Call `reader(values[source], key)`, and return the place of the result in `values`."""
        if (source, reader, key) not in self._places:
            self._places[source, reader, key] = self._add(source, reader, key)
        return self._places[source, reader, key]

    def value(self, source: int, reader: Reader, key: Any = None) -> Any:
        return self.values[self.read(source, reader, key)]

    def note_object(self, place: int) -> None:
        """The value there is an object, which the code can tell from others by `is`."""
        self._objects[place] = self._first_places.setdefault(id(self.values[place]), place)

    def _add(self, source: int, reader: Reader, key: Any) -> int:
        value = reader(self.values[source], key)
        is_kept = value is MISSING or type(value) in _PLAIN
        self._reads.append((source, reader, key, value if is_kept else _OTHER, summary(value)))
        self.values.append(value)
        if type(value) is tuple:
            self._kept += [item for item in value if issubclass(type(item), _BY_IDENTITY)]
        elif issubclass(type(value), _BY_IDENTITY):
            self._kept.append(value)
        return len(self.values) - 1

    def frozen(self) -> FrozenGuards:
        return FrozenGuards(list(self._pins.values()), self._reads, self._objects, self._kept)


class FrozenGuards:
    """The guards of a finished trace, without the values that it read."""

    def __init__(
        self, pins: list[Any], reads: list[Any], objects: dict[int, int], kept: list[Any]
    ) -> None:
        # By column: thousands of plans of small tuples would slow Python's garbage collection.
        self._pins, self._reads, self._kept = [*zip(*pins)], [*zip(*reads)], kept
        self._objects = itemgetter(0, *objects)
        self._distinct = len(set(objects.values()))
        self._aliases = [pair for pair in objects.items() if pair[0] != pair[1]]

    def check(self, roots: Sequence[Any]) -> list[Any] | None:
        """Read everything again. Returns the values, or None if anything has changed."""
        for get, key, pinned in zip(*self._pins):
            if get(key, MISSING) is not pinned:
                return None
        values = list(roots)
        for source, reader, key, same, expected in zip(*self._reads):
            value = reader(values[source], key)
            # The first two tests are quick, and settle most reads.
            if value is not same and type(value) is not expected and summary(value) != expected:
                return None
            values.append(value)
        if len(set(map(id, self._objects(values)))) != self._distinct:
            return None
        return values if all(values[a] is values[b] for a, b in self._aliases) else None


def _second(source: Any, key: Any) -> Any:
    return key
