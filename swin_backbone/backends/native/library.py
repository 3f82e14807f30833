"""Finding the compiled kernels for this processor, and calling them."""

from __future__ import annotations

import ctypes
import platform
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ...torch_internals import EXTENSION_FILE
from . import after_fork, calls

NOT_BUILT = (
    'this installation has no CPU kernels, since they could not be compiled. Install a wheel for '
    'this system, or install again with pip install -v, which shows the cause'
)


def instruction_sets() -> list[str]:
    """The builds that this processor can run, the best first. `ATEN_CPU_CAPABILITY` lowers them."""
    if platform.machine().lower() in ('aarch64', 'arm64'):
        return ['neon']
    capability = torch.backends.cpu.get_cpu_capability()
    return {'AVX512': ['avx512', 'avx2'], 'AVX2': ['avx2']}.get(capability, [])


def built() -> dict[str, Path]:
    """The libraries that this processor runs, by instruction set."""
    suffix = '.dll' if sys.platform == 'win32' else '.so'
    files = {name: Path(__file__).with_name(f'_{name}{suffix}') for name in instruction_sets()}
    return {name: file for name, file in files.items() if file.exists()}


def obstacle() -> str | None:
    """Why the kernels cannot run on this machine, if they cannot."""
    if not instruction_sets():
        return 'the kernels need a processor with AVX2 or NEON'
    if not built():
        return NOT_BUILT
    if _runtime() is None:
        return "this torch's threads are not OpenMP's, which the kernels run on"
    return None


@cache
def load(name: str | None = None) -> Any:
    """The library for the instruction set `name`, or for the best one."""
    file = built()[name] if name else next(iter(built().values()))
    library = ctypes.CDLL(str(file))
    if not hasattr(library, 'swin_size_of_calls') or library.swin_size_of_calls() != calls.SIZE:
        raise OSError(f'{file} was built from other source. Install this package again')
    library.swin_prefer_huge_pages.argtypes = (ctypes.c_void_p, ctypes.c_int64)
    return library


def leaves_amx_idle() -> bool:
    """Whether the processor has AMX, and our bf16 products do not run on it.

    That takes the AVX-512 library, a compiler that knows AMX, and Linux with its permission.
    """
    return bool(load().swin_has_amx()) and not load().swin_uses_amx()


def run(kind: Any, tensors: dict[str, torch.Tensor], numbers: dict[str, Any], threads: int) -> None:
    """Make a call of one of the kinds in `calls.py`.

    The caller has checked that the tensors are what the numbers say.
    """

    def kernel() -> None:  # it holds `tensors`, so it cannot outlive them on whichever thread
        pointers = {name: tensor.data_ptr() for name, tensor in tensors.items()}
        call = kind(**pointers, **numbers, threads=threads, runtime=_runtime())
        if getattr(load(), calls.FUNCTIONS[kind])(ctypes.byref(call)):
            raise MemoryError('the native kernels could not get their working memory')

    if threads > 1 and after_fork.has_forked:
        after_fork.run(kernel)
    else:
        kernel()


@cache
def _runtime() -> Any:
    """The functions of whichever OpenMP torch is linked to, or None.

    LLVM's and Intel's have GNU's entry points too. On Windows, Intel's has Microsoft's instead.
    """
    if not torch.backends.openmp.is_available():
        return None
    try:  # Windows looks for a name only in the very library, which torch has loaded
        linked = ctypes.CDLL('libiomp5md.dll' if sys.platform == 'win32' else EXTENSION_FILE)
    except OSError:
        return None
    if not all(hasattr(linked, name) for name in calls.RUNTIME):
        return None
    addresses = (ctypes.cast(getattr(linked, name), ctypes.c_void_p) for name in calls.RUNTIME)
    return (ctypes.c_void_p * len(calls.RUNTIME))(*addresses)
