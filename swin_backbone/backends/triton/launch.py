"""Launching a kernel at little cost to the host."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from ...torch_internals import has_memory, readable

# Since 3.3, a compiled kernel is called with its constants too.
_CAN_REUSE = tuple(map(int, triton.__version__.split('.')[:2])) >= (3, 3)


class _Forced(threading.local):
    shares = 0


_forced = _Forced()


class Launcher:
    """One kernel with its constants. Its arguments are tensors, then numbers, then the constants.

    Triton's own launch works out anew each time which binary it needs. Our kernels specialise on
    no number, so the device and the tensors' dtypes and alignment settle that.
    """

    def __init__(self, kernel: Any, **constants: Any) -> None:
        self.kernel, self.constants = kernel, constants
        self.trailing = tuple(constants[name] for name in kernel.arg_names if name in constants)
        self.binaries: dict[tuple[Any, ...], Any] = {}

    def __call__(self, programs: int, tensors: tuple[Tensor, ...], *numbers: float) -> None:
        """Launch `programs` programs along the grid's first axis, which alone may pass 65,535."""
        device = tensors[0].get_device()
        if device >= 0 and device != torch.cuda.current_device():
            with torch.cuda.device(device):
                return self(programs, tensors, *numbers)
        key = (device, *[None if t.data_ptr() % 16 else t.dtype for t in tensors])
        binary = self.binaries.get(key)
        if binary is not None:
            binary[programs, 1, 1](*tensors, *numbers, *self.trailing)
            return
        binary = self.compile_and_run(programs, *tensors, *numbers)
        if _CAN_REUSE and None not in key:
            self.binaries[key] = binary  # None in the interpreter

    def compile_and_run(self, programs: int, *arguments: Any) -> Any:
        return self.kernel[(programs,)](*arguments, **self.constants)


def shares(jobs: int, programs_each: int, per_processor: int, device: torch.device) -> int:
    """Into how many shares `jobs` go, if each takes `programs_each`. A program loops over one."""
    wanted = _forced.shares or per_processor * processors(device) // programs_each
    return -(-jobs // -(-jobs // max(wanted, 1)))


@contextmanager
def forced_shares(count: int) -> Iterator[None]:
    """In this thread, make programs loop even over a small input."""
    _forced.shares = count
    try:
        yield
    finally:
        _forced.shares = 0


@cache
def processors(device: torch.device) -> int:
    if device.type != 'cuda':  # the interpreter
        return 1
    return torch.cuda.get_device_properties(device).multi_processor_count


def small_operand(x: Tensor) -> Tensor:
    """A bias, gain or table in fp32, as it usually is already: one compiled variant serves all."""
    if x.dtype is torch.float32 and x.is_contiguous() and has_memory(x) and not x.is_neg():
        return x
    return readable(x, 'a weight').float().contiguous()
