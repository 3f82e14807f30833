"""What a back end is asked to compute: typed weights and geometry, as plain values.

The gradients of a step come back as the same value, with a gradient in place of each tensor.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple, Union

import torch
from torch import Tensor

from .geometry import Pair, Windows


class Linear(NamedTuple):
    weight: Tensor  # (out, in)
    bias: Tensor | None


class Norm(NamedTuple):
    """A layer norm over the channels."""

    weight: Tensor
    bias: Tensor
    eps: float
    is_after: bool = False  # V2 normalises what a step makes, and V1 what it is given


class DropPath(NamedTuple):
    """One draw of drop-path: each image's branch is multiplied by `kept * scale`."""

    kept: Tensor  # (B,): 0 for an image that drops the branch
    scale: float


class Attention(NamedTuple):
    """Attention within windows, from q, k and v side by side: (B, *extent, 3C) -> (..., C).

    Logits are `q·k * scale + bias`, or with a temperature `cos(q, k) * temperature + bias`.
    """

    table: Tensor  # (offsets, heads): the bias
    temperature: Tensor | None  # (heads,)
    padding: Tensor | None  # (3C,): q, k and v of a padded token; None for zeros
    scale: float
    windows: Windows
    is_cut: bool = False  # the caller has partitioned: (B * windows, N, 3C) -> (..., C)


class Branch(NamedTuple):
    """Half a block, on a (B, *extent, C) map: `x + drop(second(middle(first(norm(x)))))`.

    The middle is attention, whose padding is the bias of `first`; or without one, GELU.
    """

    norm: Norm
    first: Linear
    second: Linear
    attention: Attention | None
    drop: DropPath | None


class Patches(NamedTuple):
    """The stem or a merge: each patch of a (B, H, W, C) map, padded with zeros, becomes a token."""

    norm: Norm | None
    linear: Linear
    size: Pair
    channels_last: bool = False  # `linear` reads (dx, dy, C), as the authors' does, not (C, dy, dx)


class OutputNorm(NamedTuple):
    """(B, H, W, C) -> normalised and contiguous (B, C, H, W)."""

    norm: Norm


class BiasMlp(NamedTuple):
    """V2's bias table: (offsets, 2) -> (offsets, heads), by two layers, ReLU and a bound.

    The offsets are constants. `first` has a bias, and `second` has none.
    """

    first: Linear
    second: Linear


Step = Union[Attention, Branch, Patches, OutputNorm, BiasMlp]

# How many of a value's first fields may hold tensors.
_TENSOR_FIELDS = {
    Linear: 2,
    Norm: 2,
    DropPath: 1,
    Attention: 3,
    Branch: 5,
    Patches: 2,
    OutputNorm: 1,
    BiasMlp: 2,
}
_NONE = repeat(None)


def tensors_of(value: Any, found: list[Any], like: Any = None) -> list[Any]:
    """Append the tensors of a step to `found`; or of its gradients, one for each in `like`."""
    like = value if like is None else like
    for part, own in zip(like[: _TENSOR_FIELDS[type(like)]], value or _NONE):
        if type(part) in _TENSOR_FIELDS:
            tensors_of(own, found, part)
        elif part is not None:
            found.append(own)
    return found


def with_tensors(value: Any, tensors: Iterator[Any]) -> Any:
    """A copy of a step with the next of `tensors` in place of each of its own."""
    kind, fields = type(value), list(value)
    for i in range(_TENSOR_FIELDS[kind]):
        if (part := fields[i]) is not None:
            fields[i] = (
                with_tensors(part, tensors) if type(part) in _TENSOR_FIELDS else next(tensors)
            )
    return tuple.__new__(kind, fields)


def normed_dtype(norm: Norm | None, x: Tensor, dtype: torch.dtype) -> torch.dtype:
    """The dtype of a step's last layer. CUDA's autocast runs a norm in its weights' fp32."""
    return norm.weight.dtype if norm is not None and norm.is_after and not x.is_cpu else dtype
