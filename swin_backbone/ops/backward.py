"""What every hand-written backward pass needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor

Backward = Callable[[Any, Tensor], tuple[Any, ...]]


def without_autocast(backward: Backward) -> Backward:
    """It chooses its own dtypes, even if the user calls `backward()` under autocast."""

    @wraps(backward)
    def guarded(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        with torch._C._DisableAutocast():
            return backward(ctx, grad)

    return guarded


def with_graph(
    definition: Callable[..., Tensor], inputs: Sequence[Tensor | None], grad: Tensor
) -> list[Tensor | None]:
    """For `create_graph=True`: the inputs' gradients by autograd, through a plain definition."""
    # Views, or an input that another was computed from would get that one's share too.
    views = [None if x is None else x.view_as(x) for x in inputs]
    wanted = {i: x for i, x in enumerate(views) if x is not None and x.requires_grad}
    found: dict[int, Tensor] = {}
    if wanted and (out := definition(*views)).requires_grad:
        options = dict(create_graph=True, allow_unused=True)
        found = dict(zip(wanted, torch.autograd.grad(out, [*wanted.values()], grad, **options)))
    return [found.get(i) for i in range(len(inputs))]
