"""What every hand-written backward pass needs."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

Backward = Callable[[Any, Tensor], tuple[Any, ...]]


def hand_written(backward: Backward) -> Backward:
    """It chooses its own dtypes, and builds no graph, which must not read as a zero gradient."""

    @wraps(backward)
    def guarded(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("create_graph=True needs SwinBackbone(backend='reference')")
        with torch._C._DisableAutocast():
            return backward(ctx, grad)

    return guarded
