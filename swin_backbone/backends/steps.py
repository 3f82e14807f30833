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


class FeedForward(NamedTuple):
    """The MLP of DETR and its descendants, on (..., C): `norm(x + second(relu(first(x))))`."""

    first: Linear
    second: Linear
    norm: Norm | None


class DeformableAttention(NamedTuple):
    """Weighted bilinear samples from maps of several sizes, which are called levels.

    (B, pixels of all levels, heads, D) -> (B, queries, heads * D). A sample outside its map is
    zero, and so is one whose location is not finite.

    Without `anchors`, a location is x and y from 0 to 1. With them it is an offset from its query's
    anchor: in pixels from a point (x, y), or in parts of a box (x, y, width, height), of which half
    a side has as many parts as there are points. Anchors get no gradient.
    """

    locations: Tensor  # (B, queries, heads, levels, points, 2)
    weights: Tensor  # (B, queries, heads, levels, points)
    anchors: Tensor | None  # (B, queries, levels, 2 or 4)
    sizes: Tensor  # (levels, 2): each one's height and width, as integers
    starts: Tensor  # (levels,): each one's first pixel
    takes_logits: bool = False  # the weights are the softmax of `weights` over levels and points


class DeformableConv(NamedTuple):
    """A convolution whose taps are each moved by an offset and multiplied by a mask.

    (B, C, H, W) -> (B, outputs, H', W'). The shapes tell the number of groups of each kind.
    """

    offsets: Tensor  # (B, offset groups * taps * 2, H', W'): down, then across
    mask: Tensor | None  # (B, offset groups * taps, H', W')
    weight: Tensor  # (outputs, C / groups, kernel height, kernel width)
    bias: Tensor | None
    stride: Pair
    padding: Pair
    dilation: Pair


class RoiAlign(NamedTuple):
    """Each box is cut into bins, which average bilinear samples: (B, C, H, W) -> (N, C, *size)."""

    boxes: Tensor  # (N, 5): the image, x1, y1, x2 and y2. They get no gradient
    size: Pair
    scale: float  # from the boxes' units to the map's pixels
    samples: int  # along a bin's side; 0 for about one to a pixel
    is_aligned: bool  # a pixel's centre is at half its width


class FocalLoss(NamedTuple):
    """(N, C) logits -> the cross-entropy of each, scaled down where it is nearly right."""

    target: Tensor  # (N,): each row's class, of which C is the background
    weight: Tensor | None  # (C,): by a row's class. It gets no gradient
    gamma: float
    alpha: float


# Operators work in the dtype of their input, also under autocast.
Operator = Union[DeformableAttention, DeformableConv, RoiAlign, FocalLoss]
OPERATOR_NAMES = {
    DeformableAttention: 'Deformable attention',
    DeformableConv: 'Deformable convolution',
    RoiAlign: 'RoIAlign',
    FocalLoss: 'Focal loss',
}
Step = Union[Attention, Branch, Patches, OutputNorm, BiasMlp, FeedForward, Operator]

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
    FeedForward: 3,
    DeformableAttention: 5,
    DeformableConv: 4,
    RoiAlign: 1,
    FocalLoss: 2,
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
        part = fields[i]
        if part is not None:
            fields[i] = (
                with_tensors(part, tensors) if type(part) in _TENSOR_FIELDS else next(tensors)
            )
    return tuple.__new__(kind, fields)


def normed_dtype(norm: Norm | None, x: Tensor, dtype: torch.dtype) -> torch.dtype:
    """The dtype of a step's last layer. CUDA's autocast runs a norm in its weights' fp32."""
    return norm.weight.dtype if norm is not None and norm.is_after and not x.is_cpu else dtype
