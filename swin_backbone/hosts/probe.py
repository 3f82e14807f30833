"""The last check: on a small made-up call, our steps must give what the traced operations give.

Both programs run in float64 on the CPU, forward and backward, on random weights from a generator of
our own. None of the module's code runs, and nothing of the module's is written.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from ..backends import reference
from ..backends.steps import Step
from ..fusion import Engine, NotFusable
from ..torch_internals import autocast_off, tree_leaves
from . import plans
from .made_up_calls import made_up_calls
from .program import Program, functions_on
from .tracing import TraceError

TOLERANCE = 1e-7  # of the largest value


class _Reference(Engine):
    def run(self, x: Tensor, *steps: Step, recompute: bool = False) -> Tensor:
        return reference.compute(x, steps)


def judge(host: type, role: str, module: nn.Module, verdicts: dict[Any, bool]) -> plans.Plan | None:
    """The plan for a made-up call. None if we cannot make up one that the module takes.

    `verdicts` keeps the probe's, for each list of operations.
    """
    refused = None
    for call in made_up_calls(host, role, module):
        plan, values, own = plans.make(host, role, 'reference', call)
        if plan.program is not None and own is not None:
            if plan.operations not in verdicts:
                verdicts[plan.operations] = agree(own, plan.program, values)
            return plan if verdicts[plan.operations] else differs(plan)
        if refused is None and not isinstance(plan.cause, TraceError):
            refused = plan
    return refused


def differs(plan: plans.Plan) -> plans.Plan:
    return plan._replace(program=None, cause=NotFusable('its result on a probe differs from ours'))


def agree(own: Program, ours: Program, values: list[Any]) -> bool:
    """Whether two programs give the same results and gradients."""
    with torch.inference_mode(False), torch.enable_grad(), autocast_off(), torch.device('cpu'):
        with saved_tensors_hooks(Tensor.detach, lambda x: x):  # unseen by the caller's checkpoint
            generator, values = torch.Generator().manual_seed(0), list(values)
            read = {place for _, place in ours.inputs}
            for _, place in own.inputs:
                values[place] = _stand_in(values[place], place in read, generator)
            leaves = [values[place] for _, place in own.inputs]
            leaves = [x for x in leaves if isinstance(x, Tensor) and x.requires_grad]
            found = [_outcome(program, values, leaves) for program in (own, ours)]
    return all(
        a.shape == b.shape and bool((a - b).abs().max() <= TOLERANCE * a.abs().max().clamp(min=1))
        for a, b in zip(*found)
    )


def _stand_in(value: Any, is_read: bool, generator: torch.Generator) -> Any:
    """Noise for a weight or a map. A mask or an index, which our steps do not read, is kept."""
    if not isinstance(value, Tensor):
        return value
    if not (is_read and value.is_floating_point()):
        return _on_the_cpu(value.detach())
    noise = torch.randn(value.shape, generator=generator, dtype=torch.float32).double()
    return (noise / noise.shape[-1] ** 0.5 if noise.dim() == 2 else noise).requires_grad_()


def _on_the_cpu(x: Tensor) -> Tensor:
    return x.to('cpu', torch.float64 if x.is_floating_point() else x.dtype, copy=True)


def _outcome(program: Program, values: list[Any], leaves: list[Tensor]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(1)

    def noise(shape: Any, *_: Any) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64)

    def linear_layer(module: Any, x: Tensor) -> Tensor:
        return x @ (noise((x.shape[-1], module.out_features)) - 0.5) / x.shape[-1] ** 0.5

    functions: dict[str, Callable[..., Any]] = functions_on(_Reference('reference'))
    functions.update(rand=noise, empty=noise, call=linear_layer, cast=lambda x, *_: x)
    functions.update(
        bernoulli=lambda x, p: (x < 0.7).double(), dropout=lambda x, p: x * noise(x.shape)
    )
    program.constants = [x if x is None else _on_the_cpu(x) for x in program.constants]
    results = [x for x in tree_leaves(program.run(values, functions)) if isinstance(x, Tensor)]
    loss = sum((x * x.detach().sin()).sum() for x in results)
    grads = torch.autograd.grad(loss, leaves, allow_unused=True)  # type: ignore[arg-type]
    return results + [torch.zeros_like(x) if g is None else g for x, g in zip(leaves, grads)]
