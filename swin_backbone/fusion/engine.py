"""Running each part of a Swin as a fused step if it can be read, and else by its modules."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .. import backends, log
from ..backends.steps import Operator, Step
from .eligibility import LeftUnfused, NotFusable
from .halves import Residual

Found = TypeVar('Found')


class Fusable(nn.Module):
    """A module of our own Swin that may run on a back end. The whole model sets which."""

    backend = 'auto'


class Engine(NamedTuple):
    """Runs parts on the back end of this name, or on the fastest for 'auto'."""

    backend: str

    def run(self, x: Tensor, *steps: Step, recompute: bool = False) -> Tensor:
        """Apply steps that have been read already."""
        return backends.run(self.backend, x, *steps, recompute=recompute)

    def run_operator(self, x: Tensor, step: Operator) -> Tensor:
        return backends.run_operator(self.backend, x, step)

    def may_fuse(self, x: Tensor) -> bool:
        """False if every module must be called now, however plain: while tracing, for one."""
        return not backends.needs_modules(self.backend, x)

    def warn(self, name: str, cause: str) -> None:
        """Tell the user, once, why a part is not fused."""
        log.once(logging.WARNING, f'Swin does not fuse {name} where {cause}')

    def attempt(self, name: str, read: Callable[[Tensor], Found], x: Tensor) -> Found | None:
        """`read(x)`, or None if the part that the log calls `name` is not fusable."""
        try:
            return read(x)
        except LeftUnfused:
            return None
        except NotFusable as cause:
            self.warn(name, cause.args[0])
            return None

    def run_part(
        self,
        x: Tensor,
        name: str,
        read: Callable[[Tensor], Step],
        call: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Apply the step that `read(x)` gives, or without one return `call(x)`."""
        step = self.attempt(name, read, x) if self.may_fuse(x) else None
        return call(x) if step is None else self.run(x, step)

    def run_block(
        self, x: Tensor, attention: Residual, mlp: Residual, recompute: bool = False
    ) -> Tensor:
        """Apply both halves of a block. One that cannot be fused leaves the other fused.

        With `recompute`, only `x` is kept for the backward pass.
        """
        # Reading a half draws its drop-path, so each is read once, and in its turn.
        first = self.attempt('attention', attention.read, x) if self.may_fuse(x) else None
        second = None if first is None else self.attempt('the MLP', mlp.read, x)
        recompute = recompute and torch.is_grad_enabled()
        if first is not None and second is not None:
            return self.run(x, first, second, recompute=recompute)

        def separately(x: Tensor) -> Tensor:
            if first is None:
                return self.run_part(attention.call(x), 'the MLP', mlp.read, mlp.call)
            return mlp.call(self.run(x, first))

        # The reentrant kind fails under DDP when a step runs the backbone twice.
        return checkpoint(separately, x, use_reentrant=False) if recompute else separately(x)
