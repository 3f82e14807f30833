"""From steps to their result, on the back ends that `selection.py` chooses."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..torch_internals import autocast_off, compute_dtype, is_compiling, resolved
from . import autograd, compiled, reference, shapes
from .selection import kernels_for, needs_modules
from .steps import Operator, Step


def run(requested: str, x: Tensor, *steps: Step, recompute: bool = False) -> Tensor:
    """Apply `steps` to `x` in turn, as one node of autograd's graph.

    Args:
        requested: A back end's name, or 'auto'. Ask `needs_modules` first.
        recompute: For branches: keep only `x` for the backward pass.
    """
    if is_compiling():
        compute = partial(compiled.compute, requested, steps)
        return checkpoint(compute, x, use_reentrant=False) if recompute else compute(x)
    dtype = compute_dtype(x)
    kernels = kernels_for(requested, steps, x, dtype)
    if kernels is None:
        return reference.compute(x, steps)
    return autograd.apply(x, kernels, steps, dtype, recompute)


def run_operator(requested: str, x: Tensor, step: Operator) -> Tensor:
    """Apply an operator, wherever the call comes from. Raises ValueError for unfit shapes."""
    shapes.check(x, step)
    if is_compiling() or needs_modules(requested, x):
        return reference.compute(x, [step])
    return run(requested, x, step)


def operator_gradients(grad: Tensor, x: Tensor, step: Operator) -> tuple[Tensor, Any]:
    """The gradients of `x` and of an operator's tensors, for another library's autograd function.

    Unlike `run_operator` and autograd, this need not compute the result again.
    """
    shapes.check(x, step, grad)
    needs_reference = is_compiling() or needs_modules('auto', x)
    kernels = None if needs_reference else kernels_for('auto', [step], x, x.dtype)
    if kernels is None:
        return autograd.reference_gradients(grad, x, step)
    with autocast_off(), torch.no_grad():
        return kernels[0].backward(resolved(grad), resolved(x), step, x.dtype, (), True)  # type: ignore[return-value]
