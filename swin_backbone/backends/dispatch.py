"""From steps to their result, on the back ends that `selection.py` chooses."""

from __future__ import annotations

from functools import partial

from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..torch_internals import compute_dtype, is_compiling
from . import autograd, compiled, reference
from .selection import kernels_for
from .steps import Step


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
