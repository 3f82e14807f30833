"""The one place that chooses a path."""

from __future__ import annotations

import importlib
import logging
import os
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import torch
from mmengine.logging import print_log
from torch import Tensor

from ..errors import UsageError
from .operands import StageShape

BACKENDS = ('auto', 'triton', 'portable', 'reference')
TUNED = ('triton', 'portable')

is_compiling: Callable[[], bool] = getattr(torch.compiler, 'is_compiling', None) or (
    lambda: torch._utils.is_compiling()  # before torch 2.3
)
# Before torch 2.7 an export cannot be told from a compilation, so both take that path.
is_exporting: Callable[[], bool] = getattr(torch.compiler, 'is_exporting', is_compiling)


def choose(backend: str, x: Tensor, stages: tuple[StageShape, ...]) -> str:
    """The path for one call of the backbone, whose stem has made `x`."""
    if is_exporting():
        return 'exported'
    if not is_compiling() and _is_observed(x):
        return 'reference'
    return _constant_path(backend, x.device, compute_dtype(x), is_compiling(), *sum(stages, ()))


def fuses(path: str) -> bool:
    """Whether whole blocks are fused. torch.compile fuses all but the attention by itself."""
    return path in TUNED and not is_compiling()


@cache
def kernels(path: str) -> ModuleType:
    """The package `portable` or `triton`. Both offer the same functions."""
    return importlib.import_module(f'{__package__}.{path}')


def compute_dtype(x: Tensor) -> torch.dtype:
    """What a linear layer would turn `x` into."""
    device = x.device.type
    if x.dtype == torch.float64 or device == 'meta':
        return x.dtype
    if hasattr(torch, 'get_autocast_dtype'):
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    if device == 'cpu':  # before torch 2.4
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else x.dtype
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else x.dtype


def _is_observed(x: Tensor) -> bool:
    """Tracers, FLOP counters, torch.func and global hooks must see standard operators."""
    every_module = torch.nn.modules.module
    return bool(
        torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_backward_hooks
        or type(x) is not Tensor
        or x.is_meta
        or x.numel() == 0
    )


def _constant_path(
    backend: str, device: torch.device, dtype: torch.dtype, compiling: bool, *fields: Any
) -> str:
    """Takes the stages' fields in a row, since torch.compile passes on only simple constants."""
    if compiling:
        importlib.import_module(f'{__package__}.opaque')
    size = len(StageShape._fields)
    stages = tuple(StageShape(*fields[i : i + size]) for i in range(0, len(fields), size))
    return _decide(backend, device, dtype, stages)


# torch.compiler.assume_constant_result, without the seconds that importing the compiler takes.
_constant_path._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _decide(
    backend: str, device: torch.device, dtype: torch.dtype, stages: tuple[StageShape, ...]
) -> str:
    path, remark = backend, ''
    if backend == 'auto' and device.type != 'cuda':
        path = 'portable'
    elif backend in ('auto', 'triton'):
        limit = triton_limit(device, dtype, stages)
        fault = None if limit else _triton_fault(device, dtype, stages)
        if backend == 'triton' and (limit or fault):
            raise UsageError(f"backend='triton' cannot run on {device}: {limit or fault}")
        if fault:
            _log_once(f'SwinBackbone: no Triton kernels on {device}: {fault}', logging.WARNING)
        path, remark = 'portable' if limit or fault else 'triton', f' ({limit})' if limit else ''
    _log_once(f'SwinBackbone runs the {path} path on {device}{remark}', logging.INFO)
    return path


def triton_limit(
    device: torch.device, dtype: torch.dtype, stages: tuple[StageShape, ...]
) -> str | None:
    """Why the kernels do not cover this case, if they do not."""
    if os.environ.get('TRITON_INTERPRET') != '1':
        if device.type != 'cuda' or torch.version.hip:
            return 'the kernels need an NVIDIA GPU, or TRITON_INTERPRET=1'
        if torch.cuda.get_device_capability(device) < (8, 0):
            return 'the kernels need compute capability 8.0 or later'
    if dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return f'the kernels do not cover {dtype}'
    for stage in stages:
        if stage.window > 24:
            return f'the kernels cover windows up to 24, not {stage.window}'
        if not 16 <= stage.width // stage.heads <= 64:
            return f'the kernels cover heads 16 to 64 wide, not {stage.width // stage.heads}'
        if stage.width > 4096:
            return f'the kernels cover stages up to 4096 wide, not {stage.width}'
    return None


def _triton_fault(
    device: torch.device, dtype: torch.dtype, stages: tuple[StageShape, ...]
) -> str | None:
    try:
        kernels('triton').check(device, dtype, stages)
    except Exception as error:  # whatever a compiler or driver raises must not cost the run
        return f'{type(error).__name__}: {error}'
    return None


@cache
def _log_once(message: str, level: int) -> None:
    print_log(message, 'current', level)
