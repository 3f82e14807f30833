"""Running the GPU's code paths without a GPU. Nothing that is computed here means anything."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ... import backends
from ...backends import dispatch, selection, triton
from ...backends.portable import branch, chunk_attention, chunks
from ...fusion import halves
from ...torch_internals import efficient_attention

MULTIPROCESSORS = 108  # an A100's
_IN_16_BITS = {'linear', 'matmul', '__matmul__', 'bmm', 'conv2d', 'scaled_dot_product_attention'}
_IN_32_BITS = {'layer_norm', 'softmax', 'normalize'}


@contextmanager
def gpu_paths(on_launch: Callable[..., None]) -> Iterator[None]:
    """Make the back ends work as on a GPU, but call `on_launch(*arguments)` for each kernel."""
    from ...backends.triton import attention, bias_mlp, deformable_attention, launch, rows

    def compile_and_run(launcher: object, programs: int, *arguments: object) -> object:
        on_launch(*arguments)
        return defaultdict(lambda: on_launch)  # a kernel is launched as `binary[grid](...)`

    with ExitStack() as stack:
        _replace(stack, triton, limit=lambda case: None, check=lambda case: triton.import_kernels())
        _replace(stack, launch, processors=lambda device: MULTIPROCESSORS)
        _replace(stack, launch.Launcher, compile_and_run=compile_and_run)
        for module in (branch, chunk_attention, chunks):
            _replace(stack, module, suits_cache=lambda x: False)
        # oneDNN would take longer to start a tiny product than a GPU's host takes to launch it.
        _replace(stack, torch.backends.mkldnn, enabled=False)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # a GPU's host waits for no other thread
        launchers = (module._launcher for module in (rows, bias_mlp, deformable_attention))
        for cached in (selection.select, attention.Programs, *launchers):
            cached.cache_clear()  # type: ignore[attr-defined]
            stack.callback(cached.cache_clear)  # type: ignore[attr-defined]
        yield


@contextmanager
def meta_as_cuda() -> Iterator[None]:
    """Make tensors on the meta device take the fast paths, and follow the CPU's autocast."""
    with ExitStack() as stack, _CudaRules():
        _replace(stack, backends, needs_modules=lambda name, x: name == 'reference')
        for module in (dispatch, halves):
            _replace(stack, module, compute_dtype=lambda x: _autocast_dtype() or x.dtype)
        yield


def _replace(stack: ExitStack, owner: object, **attributes: object) -> None:
    """Set attributes of `owner` until the stack closes."""
    for name, value in attributes.items():
        stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


class _CudaRules(TorchFunctionMode):
    """CUDA's autocast and its fused attention, for the functions that a Swin calls."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, low = getattr(func, '__name__', ''), kwargs or {}, _autocast_dtype()
        if low and name in _IN_16_BITS | _IN_32_BITS:
            dtype = low if name in _IN_16_BITS else torch.float32
            args = [x.to(dtype) if isinstance(x, Tensor) else x for x in args]
        if func is F.scaled_dot_product_attention:
            q, k, v, bias = (*args, kwargs.get('attn_mask'))[:4]
            if bias is not None:  # its rows must be aligned to eight values
                bias = F.pad(bias, (0, -bias.shape[-1] % 8))[..., : bias.shape[-1]]
                bias = bias.expand(*q.shape[:3], -1)
            return efficient_attention(q, k, v, bias, torch.is_grad_enabled())[0]
        return func(*args, **kwargs)


def _autocast_dtype() -> torch.dtype | None:
    return torch.get_autocast_dtype('cpu') if torch.is_autocast_enabled('cpu') else None
