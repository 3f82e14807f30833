"""The one autograd function, around any back end's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice, repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..torch_internals import autocast_off, resolved, transforms_off
from . import reference
from .interface import Kernel, Saved
from .selection import needs_reference
from .steps import Step, tensors_of, with_tensors


class _Chain(NamedTuple):
    kernels: Sequence[Kernel]
    steps: Sequence[Step]
    dtype: torch.dtype
    recompute: bool


def apply(
    x: Tensor, kernels: Sequence[Kernel], steps: Sequence[Step], dtype: torch.dtype, recompute: bool
) -> Tensor:
    """Run each step by its kernel: as a node of autograd's graph, if a tensor needs a gradient."""
    x = resolved(x)
    chain, tensors = _Chain(kernels, steps, dtype, recompute), [x]
    if torch.is_grad_enabled():
        for step in steps:
            tensors_of(step, tensors)
        if any(tensor.requires_grad for tensor in tensors):
            return _Steps.apply(chain, *tensors)
    with torch.no_grad():
        return _forward(x, chain, saves=False)[0]


def _forward(x: Tensor, chain: _Chain, saves: bool) -> tuple[Tensor, list[Saved]]:
    """The result and, if `saves`, each step's input followed by what its kernel saved."""
    records: list[Saved] = []
    with autocast_off():
        if not saves and len(set(chain.kernels)) == 1 and hasattr(chain.kernels[0], 'in_turn'):
            return chain.kernels[0].in_turn(x, chain.steps, chain.dtype), records
        for kernel, step in zip(chain.kernels, chain.steps):
            out, saved = kernel.forward(x, step, chain.dtype, saves)
            if saves:
                records.append((x, *saved))
            x = out
    return x, records


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chain: _Chain, x: Tensor, *weights: Tensor) -> Tensor:
        out, records = _forward(x, chain, saves=not chain.recompute)
        records = records or [(x,)]
        ctx.save_for_backward(*weights, *(tensor for record in records for tensor in record))
        ctx.lengths = [len(record) for record in records]
        # Tensors go through `save_for_backward` alone, so that its hooks see them all.
        ctx.chain = chain._replace(steps=[with_tensors(s, repeat(...)) for s in chain.steps])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Tensor | None, ...]:
        kernels, templates, dtype, recompute = ctx.chain
        tensors = iter(ctx.saved_tensors)
        steps = [with_tensors(template, tensors) for template in templates]
        records: list[Any] = [tuple(islice(tensors, length)) for length in ctx.lengths]
        grad = grad if grad.layout is torch.strided else grad.to_dense()
        with autocast_off():  # even if the user calls `backward()` under autocast
            if needs_reference(grad):
                return None, *_by_reference(records[0][0], steps, dtype, grad)
            grad = resolved(grad)
            if recompute:  # nothing reads the last step's result, so it is not computed again
                earlier = _Chain(kernels[:-1], steps[:-1], dtype, False)
                x, records = _forward(records[0][0], earlier, saves=True)
                records.append((x,))
            grads: list[Tensor | None] = []
            for i in reversed(range(len(steps))):
                x, *saved = records.pop()
                to_input = i > 0 or ctx.needs_input_grad[1]
                grad, of_step = kernels[i].backward(grad, x, steps[i], dtype, saved, to_input)
                grads = tensors_of(of_step, [], steps[i]) + grads
        return None, grad, *grads


def reference_gradients(grad: Tensor, x: Tensor, step: Step) -> tuple[Any, Any]:
    """The gradients of `x` and of all a step's tensors, in the form that a kernel gives them."""
    leaves = [t.detach().requires_grad_(t.is_floating_point()) for t in tensors_of(step, [x])]
    with autocast_off(), torch.no_grad():
        grads = _by_reference(leaves[0], [with_tensors(step, iter(leaves[1:]))], x.dtype, grad)
    return grads[0], with_tensors(step, iter(grads[1:]))


def _by_reference(
    x: Tensor, steps: Sequence[Step], dtype: torch.dtype, grad: Tensor
) -> list[Tensor | None]:
    """The gradients of `x` and the steps' tensors, by running the reference forward and backward.

    Its standard operators take any gradient, and can be differentiated again.
    """
    inputs = [x]
    for step in steps:
        tensors_of(step, inputs)
    with torch.enable_grad(), transforms_off():  # they are at work on `grad` alone
        # Views, or an input that another was computed from would get that one's share too.
        views = [tensor.view_as(tensor) for tensor in inputs]
        wide = torch.promote_types(dtype, torch.float32)
        exact = (view.to(wide) if view.is_floating_point() else view for view in views)
        out = reference.compute(next(exact), [with_tensors(step, exact) for step in steps])
    wanted, keeps_graph = [view for view in views if view.requires_grad], torch.is_grad_enabled()
    found = iter(
        torch.autograd.grad(out, wanted, grad, create_graph=keeps_graph, allow_unused=True)
    )
    return [next(found) if view.requires_grad else None for view in views]
