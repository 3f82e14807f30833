"""A `pickle` for `torch.load` that builds data and never runs what a file names.

torch's own `weights_only` refuses a whole training file for one config object beside the weights,
and its allow-list cannot admit mmengine's log history safely, which needs `getattr`. Here a short
list of constructors is known, and every other name becomes an inert placeholder.
"""

from __future__ import annotations

import collections
import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer


class Placeholder(dict):
    """Stands in for an object of a class that is not imported. It keeps the object's data."""

    original = ''

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if len(args) == 1 and isinstance(args[0], dict):
            self.update(args[0])

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict) and not self:
            self.update(state)

    def append(self, item: Any) -> None:
        self[len(self)] = item

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    __hash__ = object.__hash__  # type: ignore[assignment]


class _History(HistoryBuffer):
    """Becomes a HistoryBuffer, without the functions that mmengine pickles along with one."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = HistoryBuffer
        HistoryBuffer.__init__(
            self, state['_log_history'], state['_count_history'], state['max_length']
        )


def _nested_storage(data: bytes) -> Any:
    """A tensor in a plain pickle is a file of its own, which torch would read unrestricted."""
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
        for kind in (bool, complex, dict, float, frozenset, int, list, set, slice, str, tuple)
    },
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
    'torch._tensor._rebuild_from_type_v2': lambda rebuild, _, args, __: rebuild(*args),
    'torch._utils._rebuild_parameter': lambda data, *_: data,
    'torch._utils._rebuild_parameter_with_state': lambda data, *_: data,
    'torch.storage._load_from_bytes': _nested_storage,
    **{
        f'torch._utils.{name}': getattr(torch._utils, name)
        for name in (
            '_rebuild_tensor',
            '_rebuild_tensor_v2',
            '_rebuild_tensor_v3',
            '_rebuild_qtensor',
        )
        if hasattr(torch._utils, name)
    },
}


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace('__builtin__', 'builtins').replace('numpy._core', 'numpy.core')
        original = f'{module}.{name}'
        if original in _TYPES:
            return _TYPES[original]
        if module == 'torch' and isinstance(vars(torch).get(name), (torch.dtype, torch.qscheme)):
            return vars(torch)[name]
        # A pickle can set attributes on what it names, so it only gets throwaway objects.
        if original in _FUNCTIONS:
            return lambda *args: _FUNCTIONS[original](*args)
        is_history = original == 'mmengine.logging.history_buffer.HistoryBuffer'
        return type('Unpickled', (_History if is_history else Placeholder,), {'original': original})


class PickleModule:
    """The part of the `pickle` module that `torch.load` uses."""

    Unpickler = Unpickler

    @staticmethod
    def load(file: Any, **options: Any) -> Any:
        return Unpickler(file, **options).load()
