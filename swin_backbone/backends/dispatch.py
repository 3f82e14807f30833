"""From steps to their result, by whichever way the selection and torch's state call for."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..torch_internals import allows_tf32, compute_dtype, constant_when_compiled, is_compiling
from . import autograd, reference
from .interface import Case
from .selection import backend, case_of, select
from .steps import Attention, Step


def run(requested: str, x: Tensor, *steps: Step, recompute: bool = False) -> Tensor:
    """Apply `steps` to `x` in turn, as one node of autograd's graph.

    Args:
        requested: A back end's name, or 'auto'. Ask `needs_modules` first.
        recompute: For branches: keep only `x` for the backward pass.
    """
    if is_compiling():
        define = partial(_for_compiler, requested, steps)
        return checkpoint(define, x, use_reentrant=False) if recompute else define(x)
    dtype = compute_dtype(x)
    names = [select(requested, case_of(step, x, dtype)) for step in steps]
    if 'reference' in names:
        return reference.compute(x, steps)
    kernels = [backend(name).KERNELS[type(step)] for name, step in zip(names, steps)]
    return autograd.apply(x, kernels, steps, dtype, recompute)


def _for_compiler(requested: str, steps: tuple[Step, ...], x: Tensor) -> Tensor:
    """Standard operators, which torch.compile fuses by itself, around our own attention."""

    def attend(qkv: Tensor, attention: Attention) -> Tensor:
        table, temperature, padding, scale, windows, is_cut = attention
        name = _attention_backend(requested, qkv.device, qkv.dtype, *_static(qkv, attention))
        geometry = [windows.height, windows.width, *windows.size, *windows.shift]
        flags = [windows.shifts_first, is_cut]
        out = torch.ops.swin_backbone.attention(
            name,
            qkv.flatten(1, -2),
            table,
            temperature,
            padding,
            scale,
            windows.masked,
            geometry,
            flags,
        )[0]
        return out.unflatten(1, qkv.shape[1:-1])

    return reference.compute(x, steps, attend)


def _static(qkv: Tensor, attention: Attention) -> tuple[Any, ...]:
    """The compiler passes only plain constants to a function that it does not trace."""
    sizes = (qkv.shape[-1] // 3, attention.table.shape[1], *attention.windows.size)
    return *(range(size).stop for size in sizes), attention.temperature is not None


@constant_when_compiled
def _attention_backend(
    requested: str,
    device: torch.device,
    dtype: torch.dtype,
    width: int,
    heads: int,
    down: int,
    across: int,
    is_cosine: bool,
) -> str:
    importlib.import_module(f'{__package__}.custom_op')  # registers the operator
    case = Case(Attention, device, dtype, dtype, width, 0, None, heads, (down, across), is_cosine)
    tf32 = device.type == 'cuda' and dtype is torch.float32 and allows_tf32()
    return select(requested, case._replace(allows_tf32=tf32))
