"""The functions that we know, and so do not trace: what stands in for each."""

from __future__ import annotations

import inspect
import math
import os
import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import nn

from ...torch_internals import ASSERTIONS, USAGE_LOGGER, is_torchs_own
from . import compiled_ops, modules, tensors
from .guards import is_plain
from .proxy import handler_of

if TYPE_CHECKING:
    from .trace import Trace

# They tell how torch or the process is set up. Their answer becomes a guard.
_QUESTIONS = {
    'torch': """is_autocast_enabled is_autocast_cpu_enabled get_autocast_dtype get_default_dtype
        get_autocast_gpu_dtype is_inference_mode_enabled are_deterministic_algorithms_enabled""",
    'torch.jit': 'is_tracing is_scripting',
    'torch.compiler': 'is_compiling is_dynamo_compiling is_exporting',
    'torch.onnx': 'is_in_onnx_export',
    'torch.cuda': 'is_available is_current_stream_capturing',
    'torch.xpu': 'is_available is_current_stream_capturing',
}
_PURE_CLASSES = (torch.Size, torch.device, torch.finfo)


def meaning_of(trace: Trace, function: Any) -> Callable[..., Any] | None:
    """What stands in for a function or a class. None if we do not know it."""
    kind, name = type(function), getattr(function, '__name__', '')
    if any(function is pure for pure in _PURE_CLASSES) or _is_pure(function, name):
        return partial(_on_plain_values, trace, function)
    if kind not in (FunctionType, BuiltinFunctionType):
        return None
    if function is os.getenv:
        return partial(trace.query, function)
    if function is inspect.getfullargspec:  # for mmengine's warnings of old arguments
        return partial(_parameters_of, trace)
    if (
        name == 'rearrange'
        and getattr(function, '__globals__', {}).get('__name__') == 'einops.einops'
    ):
        return partial(tensors.apply, trace, name, function)
    if is_torchs_own(function):
        return _of_torch(trace, function, name)
    return compiled_ops.meaning_of(trace, function)


def _is_pure(function: Any, name: str) -> bool:
    """Whether it is one of math's functions, or of NumPy's for numbers."""
    numpy = sys.modules.get('numpy')
    if numpy is not None and (type(function) is numpy.ufunc or function is numpy.prod):
        return True
    return type(function) is BuiltinFunctionType and function is getattr(math, name, None)


def _of_torch(trace: Trace, function: Any, name: str) -> Callable[..., Any] | None:
    if function is nn.Module.__call__:
        return partial(modules.call, trace)
    if function is nn.Module.__getattr__:
        return lambda module, key: handler_of(module).member(key)
    if function is torch.utils.checkpoint.checkpoint:
        return partial(modules.checkpoint, trace)
    if function is torch.is_grad_enabled:
        return trace.is_grad_enabled
    if function is torch.is_tensor:
        return lambda value: isinstance(handler_of(value), tensors.TensorHandler)
    if name == USAGE_LOGGER:
        return lambda event: None
    if name in ASSERTIONS:
        return lambda *args: _check(trace, args[ASSERTIONS[name]])
    for file, names in _QUESTIONS.items():
        if name in names.split() and function is getattr(sys.modules.get(file), name, None):
            return partial(trace.query, function)
    if function is vars(torch).get(name) or function is vars(F).get(name):
        return partial(tensors.apply, trace, name, function)
    return None


def _on_plain_values(trace: Trace, function: Any, *args: Any) -> Any:
    def plain(value: Any) -> Any:
        handler = handler_of(value)
        if type(value) in (tuple, list) or (handler and issubclass(handler.kind(), (tuple, list))):
            return [plain(item) for item in value]
        if not is_plain(value):
            trace.refuse(f'calls {function.__name__} on {handler.name if handler else "an object"}')
        return value

    return function(*map(plain, args))


def _check(trace: Trace, condition: Any) -> None:
    if not (condition if handler_of(condition) is None else condition.all()):
        raise AssertionError


def _parameters_of(trace: Trace, function: Any) -> Any:
    code = trace.guards.pin_attribute(handler_of(function).real, '__code__')
    names = list(code.co_varnames[: code.co_argcount])
    return inspect.FullArgSpec(names, None, None, None, [], None, {})
