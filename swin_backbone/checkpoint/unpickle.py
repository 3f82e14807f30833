"""A `pickle` for `torch.load` that builds data and never runs what a file names.

torch's own `weights_only` refuses a whole training file for one config object beside the weights,
and its allow-list cannot admit mmengine's log history safely, which needs `getattr`. Here a short
list of constructors is known, and every other name becomes an inert placeholder.
"""

from __future__ import annotations

import collections
import datetime
import decimal
import fractions
import io
import os
import pathlib
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..torch_internals import STORAGE_BUILDER, TENSOR_BUILDERS

# A class's name -> a harmless class that is built in its place.
STAND_INS: dict[str, type] = {}


class Placeholder(dict):
    """Stands in for an object of a class that is not imported. It keeps the object's data."""

    original = ''

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if len(args) == 1 and isinstance(args[0], dict):
            self.update(args[0])
        elif args:
            self['args'] = args

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict) and not self:
            self.update(state)

    def append(self, item: Any) -> None:
        self[len(self)] = item

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    __hash__ = object.__hash__  # type: ignore[assignment]


def _nested_storage(data: bytes) -> Any:
    """Read a tensor's data from a plain pickle: a file of its own, which torch would trust."""
    return torch.load(io.BytesIO(data), 'cpu', PickleModule, weights_only=False)


# Classes that a file cannot alter, being written in C.
_TYPES: dict[str, Any] = {
    'collections.OrderedDict': collections.OrderedDict,
    'collections.defaultdict': collections.defaultdict,
    'collections.deque': collections.deque,
    'numpy.dtype': np.dtype,
    'torch.Size': torch.Size,
    'torch.device': torch.device,
    **{
        f'builtins.{kind.__name__}': kind
        for kind in (
            bool,
            complex,
            dict,
            float,
            frozenset,
            int,
            list,
            set,
            slice,
            str,
            tuple,
            range,
        )
    },
    **{
        f'datetime.{name}': getattr(datetime, name)
        for name in ('date', 'datetime', 'time', 'timedelta', 'timezone')
    },
    'decimal.Decimal': decimal.Decimal,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    '_codecs.encode': lambda text, _: text.encode('latin1'),
    'builtins.bytes': lambda: b'',
    'collections.Counter': collections.Counter,
    'numpy.core.multiarray._reconstruct': lambda *_: np.empty(0),
    'numpy.core.multiarray.scalar': lambda dtype, data: np.frombuffer(data, dtype)[0],
    'numpy.core.numeric._frombuffer': lambda data, dtype, shape, order, *_: np.frombuffer(
        data, dtype
    ).reshape(shape, order=order),
    STORAGE_BUILDER: _nested_storage,
    **TENSOR_BUILDERS,
    'builtins.bytearray': lambda data=b'': bytearray(memoryview(data)),
    'fractions.Fraction': fractions.Fraction,
    'pathlib.PurePosixPath': pathlib.PurePosixPath,
    'pathlib.PureWindowsPath': pathlib.PureWindowsPath,
    'pathlib.PosixPath': pathlib.PurePosixPath if os.name == 'nt' else pathlib.Path,
    'pathlib.WindowsPath': pathlib.Path if os.name == 'nt' else pathlib.PureWindowsPath,
}


class Unpickler(pickle.Unpickler):
    """Builds the types and calls the functions above. Any other name becomes a `Placeholder`."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace('__builtin__', 'builtins').replace('numpy._core', 'numpy.core')
        original = f'{module.removesuffix("._local")}.{name.replace("xrange", "range")}'
        if original in _TYPES:
            return _TYPES[original]
        if module == 'torch' and isinstance(vars(torch).get(name), (torch.dtype, torch.qscheme)):
            return vars(torch)[name]
        # A pickle can set attributes on what it names, so it only gets throwaway objects.
        if original in _FUNCTIONS:
            return lambda *args: _FUNCTIONS[original](*args)
        return type('Unpickled', (STAND_INS.get(original, Placeholder),), {'original': original})


class PickleModule:
    """The part of the `pickle` module that `torch.load` uses."""

    Unpickler = Unpickler

    @staticmethod
    def load(file: Any, **options: Any) -> Any:
        return Unpickler(file, **options).load()


def placeholders_in(content: Any) -> dict[str, str]:
    """For each class that was not rebuilt, the first place that held one."""
    found: dict[str, str] = {}
    waiting, seen = collections.deque([('', content)]), set()
    while waiting:
        place, value = waiting.popleft()
        if isinstance(value, Placeholder) or (
            isinstance(value, type) and issubclass(value, Placeholder)
        ):
            found.setdefault(value.original, place or 'the whole file')
        elif (
            isinstance(value, (dict, list, tuple, set, frozenset, collections.deque))
            and id(value) not in seen
        ):
            seen.add(id(value))
            items = value.items() if isinstance(value, dict) else enumerate(value)
            waiting.extend((f'{place}[{key!r:.40}]'[-200:], item) for key, item in items)
            if isinstance(value, dict):
                waiting.extend((place, key) for key in value if not isinstance(key, (str, int)))
    return found
