"""Running the GPU's code paths without a GPU. Nothing that is computed here means anything."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ... import backends
from ...backends import dispatch, selection, triton
from ...backends.portable import branch, chunk_attention, chunks
from ...model import block
from ...torch_internals import efficient_attention

MULTIPROCESSORS = 108  # an A100's
_IN_16_BITS = {'linear', 'matmul', '__matmul__', 'bmm', 'conv2d', 'scaled_dot_product_attention'}
_IN_32_BITS = {'layer_norm', 'softmax', 'normalize'}


class _Binary:
    """In place of a compiled Triton kernel."""

    def __init__(self, launch: Callable[..., None]) -> None:
        self.launch = launch

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return self.launch


@contextmanager
def gpu_paths(on_launch: Callable[..., None]) -> Iterator[None]:
    """The back ends work as on a GPU, but a Triton launch only calls `on_launch(*arguments)`."""
    from ...backends.triton import launch

    def compile_and_run(launcher: Any, programs: int, *arguments: Any) -> _Binary:
        on_launch(*arguments)
        return _Binary(on_launch)

    with ExitStack() as stack:
        for owner, name, value in (
            (triton, 'limit', lambda case: None),
            (triton, 'check', lambda case: triton.import_kernels()),
            (launch, 'processors', lambda device: MULTIPROCESSORS),
            (launch.Launcher, 'compile_and_run', compile_and_run),
            *(
                (module, 'suits_cache', lambda x: False)
                for module in (branch, chunk_attention, chunks)
            ),
        ):
            stack.enter_context(patch.object(owner, name, value))
        # oneDNN would take longer to start a tiny product than a GPU's host takes to launch it.
        stack.callback(setattr, torch.backends.mkldnn, 'enabled', torch.backends.mkldnn.enabled)
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # a GPU's host waits for no other thread
        stack.callback(_forget_launchers)
        _forget_launchers()
        yield


def _forget_launchers() -> None:
    from ...backends.triton import attention, rows

    caches: tuple[Any, ...] = (selection.select, attention.Programs, rows._launcher)
    for cached in caches:
        cached.cache_clear()


@contextmanager
def meta_as_cuda() -> Iterator[None]:
    """Tensors on the meta device take the fast paths, and follow the CPU's autocast setting."""

    def compute_dtype(x: Tensor) -> torch.dtype:
        return _autocast_dtype() or x.dtype

    with ExitStack() as stack:
        stack.enter_context(
            patch.object(backends, 'needs_modules', lambda name, x: name == 'reference')
        )
        for module in (dispatch, block):
            stack.enter_context(patch.object(module, 'compute_dtype', compute_dtype))
        stack.enter_context(_CudaRules())
        yield


class _CudaRules(TorchFunctionMode):
    """CUDA's autocast and its fused attention, for the functions that a Swin calls."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs, low = getattr(function, '__name__', ''), kwargs or {}, _autocast_dtype()
        if low and name in _IN_16_BITS | _IN_32_BITS:
            dtype = low if name in _IN_16_BITS else torch.float32
            args = [x.to(dtype) if isinstance(x, Tensor) else x for x in args]
        if function is F.scaled_dot_product_attention:
            q, k, v, bias = (*args, kwargs.get('attn_mask'))[:4]
            if bias is not None:  # its rows must be aligned to eight values
                bias = F.pad(bias, (0, -bias.shape[-1] % 8))[..., : bias.shape[-1]]
                bias = bias.expand(*q.shape[:3], -1)
            return efficient_attention(q, k, v, bias, torch.is_grad_enabled())[0]
        return function(*args, **kwargs)


def _autocast_dtype() -> torch.dtype | None:
    return torch.get_autocast_dtype('cpu') if torch.is_autocast_enabled('cpu') else None
