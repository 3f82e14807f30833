"""Changes of dtype that ask little of the host, which is what a small step on a GPU waits for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..torch_internals import copy_each
from .steps import Branch


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype)`, which takes a microsecond even where it has nothing to do."""
    return x if x.dtype is dtype else x.to(dtype=dtype)  # by name, which is parsed sooner


def widened(x: Tensor) -> Tensor:
    """`x` in fp32, or in fp64 if it is that already.

    Sixteen bits hold neither a box's area nor a position between pixels, and torchvision's
    operators take no bf16.
    """
    return x if x.dtype is torch.float64 else cast(x, torch.float32)


def cast_each(tensors: Sequence[Any], dtype: torch.dtype) -> list[Any]:
    """Convert `tensors`, some of which may be None, in one launch."""
    casts = [
        t if t is None or t.dtype is dtype else torch.empty_like(t, dtype=dtype) for t in tensors
    ]
    pairs = [pair for pair in zip(casts, tensors) if pair[0] is not pair[1]]
    if pairs:
        copy_each(*zip(*pairs))
    return casts


def weight_grads(step: Branch, *pairs: tuple[Tensor, Any]) -> list[Any]:
    """The gradients of both layers' weights, each from its result's gradient and its input."""
    weights = (step.first.weight, step.second.weight)
    grads = [grad.t().mm(x) if w.requires_grad else None for w, (grad, x) in zip(weights, pairs)]
    return cast_each(grads, weights[0].dtype)
