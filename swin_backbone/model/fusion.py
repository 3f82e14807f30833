"""Each part of a Swin hands its weights to a back end if it can, and else calls its modules."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .. import backends, log
from .eligibility import NotFusable


class Fusable(nn.Module):
    """A module that may run a back end, whose name the whole model sets."""

    backend = 'auto'


class Part(NamedTuple):
    """Two ways to the same result."""

    name: str  # for the log
    read: Callable[[Tensor], Any]  # the step for a back end; raises NotFusable
    call: Callable[[Tensor], Tensor]  # module by module

    def step(self, x: Tensor) -> Any:
        """None, with the cause in the log, if the modules must be called."""
        try:
            return self.read(x)
        except NotFusable as cause:
            message = f'Swin does not fuse {self.name} where {cause.args[0]}'
            log.once(logging.WARNING, message)
            return None


def run_part(backend: str, x: Tensor, part: Part) -> Tensor:
    step = None if backends.needs_modules(backend, x) else part.step(x)
    return part.call(x) if step is None else backends.run(backend, x, step)


def run_block(
    backend: str, x: Tensor, attention: Part, mlp: Part, recompute: bool = False
) -> Tensor:
    """Reading a branch draws its drop-path, so each is read once, and in its turn."""
    first = None if backends.needs_modules(backend, x) else attention.step(x)
    second = None if first is None else mlp.step(x)
    recompute = recompute and torch.is_grad_enabled()
    if first is not None and second is not None:
        return backends.run(backend, x, first, second, recompute=recompute)

    def separately(x: Tensor) -> Tensor:
        if first is None:
            return run_part(backend, attention.call(x), mlp)
        return mlp.call(backends.run(backend, x, first))

    # The reentrant kind fails under DDP when a step runs the backbone twice.
    return checkpoint(separately, x, use_reentrant=False) if recompute else separately(x)
