"""Whether an operator's tensors fit each other. Other people's code passes them, unchecked.

Values are checked only where they are on the CPU: reading them from a GPU would wait for it.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..torch_internals import is_compiling, special_kind
from .steps import (
    OPERATOR_NAMES,
    DeformableAttention,
    DeformableConv,
    FocalLoss,
    Operator,
    RoiAlign,
    tensors_of,
)

MOST_VALUES = 2**31 - 2**20  # in one image's map, which kernels index in 32 bits
LONGEST_BOX = 2**15  # in pixels or samples. mmcv and torchvision count the samples in 32 bits


def check(x: Tensor, step: Operator, grad: Tensor | None = None) -> None:
    """Raise ValueError unless `step` applies to `x`, and `grad` has the shape of its result."""
    try:
        for tensor in tensors_of(step, [] if grad is None else [grad]):
            if tensor.device != x.device:
                raise ValueError(f'its input is on {x.device}, and another on {tensor.device}')
        shape = result_shape(x, step)
        if grad is not None:
            _expect('the gradient', grad, shape)
    except ValueError as error:
        raise ValueError(f'{OPERATOR_NAMES[type(step)]}: {error}') from None


def result_shape(x: Tensor, step: Operator) -> Sequence[int]:
    """The shape of the operator's result. Raises ValueError if its tensors do not fit."""
    if isinstance(step, DeformableAttention):
        return _deformable_attention(x, step)
    if isinstance(step, DeformableConv):
        return _deformable_conv(x, step)
    if isinstance(step, RoiAlign):
        return _roi_align(x, step)
    return _focal_loss(x, step)


def boxes_on_the_map(step: RoiAlign) -> Tensor:
    """Rows of (image, x, y, width, height) in the map's pixels, rounded as by mmcv."""
    corners = step.boxes[:, 1:] * step.scale - (0.5 if step.is_aligned else 0.0)
    sides = corners[:, 2:] - corners[:, :2]
    if not step.is_aligned:
        sides = sides.clamp(min=1)
    return torch.cat([step.boxes[:, :1], corners[:, :2], sides], 1)


def _deformable_attention(value: Tensor, step: DeformableAttention) -> Sequence[int]:
    _expect('the value', value, ('B', 'pixels', 'heads', 'D'))
    batch, pixels, heads, width = value.shape
    _expect('the locations', step.locations, (batch, 'queries', heads, 'levels', 'points', 2))
    _, queries, _, levels, _, _ = step.locations.shape
    _expect('the weights', step.weights, step.locations.shape[:5])
    _expect("the levels' sizes", step.sizes, (levels, 2))
    _expect("the levels' starts", step.starts, (levels,))
    if step.anchors is not None:
        side = 4 if step.anchors.shape[-1] == 4 else 2
        _expect('the reference points', step.anchors, (batch, queries, levels, side))
    if step.sizes.is_floating_point() or step.starts.is_floating_point():
        raise ValueError("the levels' sizes and starts must be integers")
    if pixels * heads * width > MOST_VALUES:
        raise ValueError(f"an image's value may have up to {MOST_VALUES} numbers")
    if _is_readable(step.sizes):
        for (height, across), start in zip(step.sizes.tolist(), step.starts.tolist()):
            if min(height, across, start) < 0 or start + height * across > pixels:
                raise ValueError(
                    f'a level of {height}x{across} from pixel {start} does not fit a value of '
                    f'{pixels} pixels'
                )
    return batch, queries, heads * width


def _deformable_conv(x: Tensor, step: DeformableConv) -> Sequence[int]:
    _expect('the input', x, ('B', 'C', 'H', 'W'))
    _expect('the weight', step.weight, ('outputs', 'C / groups', 'height', 'width'))
    (batch, channels, *sides), (outputs, in_group, *kernel) = x.shape, step.weight.shape
    if not step.weight.numel() or not channels or channels % in_group:
        raise ValueError(f'a weight of {tuple(step.weight.shape)} does not fit {channels} channels')
    if outputs % (channels // in_group):
        raise ValueError(f'{outputs} outputs do not divide into {channels // in_group} groups')
    if min(*step.stride, *step.dilation) < 1 or min(step.padding) < 0:
        raise ValueError('strides and dilations must be at least 1, and padding at least 0')
    axes = zip(sides, kernel, step.stride, step.padding, step.dilation)
    size = [(n + 2 * pad - spread * (k - 1) - 1) // by + 1 for n, k, by, pad, spread in axes]
    if min(*size, *sides) < 1:
        raise ValueError(f'an input of {tuple(sides)} is smaller than the kernel')
    _expect('the offsets', step.offsets, (batch, 'groups * taps * 2', *size))
    groups, rest = divmod(step.offsets.shape[1], 2 * kernel[0] * kernel[1])
    if rest or not groups or channels % groups:
        raise ValueError(
            f'{step.offsets.shape[1]} offsets do not fit a kernel of {tuple(kernel)} on '
            f'{channels} channels'
        )
    if step.mask is not None:
        _expect('the mask', step.mask, (batch, step.offsets.shape[1] // 2, *size))
    if step.bias is not None:
        _expect('the bias', step.bias, (outputs,))
    return batch, outputs, *size


def _roi_align(x: Tensor, step: RoiAlign) -> Sequence[int]:
    if x.dim() != 4 or not all(0 < side < 2**31 for side in x.shape[2:]):
        raise ValueError(f'it needs a map of (B, C, H, W) with pixels, got {tuple(x.shape)}')
    _expect('the boxes', step.boxes, ('N', 5))
    if max(step.size) * max(step.samples, 1) > LONGEST_BOX:
        raise ValueError(f'it takes at most {LONGEST_BOX} samples along a side of a box')
    if _is_readable(step.boxes):
        boxes = boxes_on_the_map(step)
        rules = {
            f'is not in one of the {len(x)} images': (boxes[:, 0] >= 0) & (boxes[:, 0] < len(x)),
            'is not finite': boxes.isfinite().all(1),
            f'has a side of over {LONGEST_BOX} pixels': (boxes[:, 3:].abs() <= LONGEST_BOX).all(1),
        }
        for fault, holds in rules.items():
            if not holds.all():
                row = holds.tolist().index(False)
                raise ValueError(
                    f'box {row} {fault}: on the map, its image, x, y, width and height are '
                    f'{boxes[row].tolist()}'
                )
    return len(step.boxes), x.shape[1], *step.size


def _focal_loss(logits: Tensor, step: FocalLoss) -> Sequence[int]:
    _expect('the logits', logits, ('N', 'C'))
    _expect('the target', step.target, logits.shape[:1])
    if step.weight is not None:
        _expect('the weight', step.weight, logits.shape[1:])
    return logits.shape


def _expect(name: str, tensor: Tensor, shape: Sequence[int | str]) -> None:
    """Raise ValueError unless the tensor has that shape. A text stands for any length."""
    pairs = zip(shape, tensor.shape)
    if tensor.dim() != len(shape) or not all(isinstance(a, str) or a == b for a, b in pairs):
        wanted = ', '.join(map(str, shape))
        raise ValueError(f'{name} must have the shape ({wanted}), got {tuple(tensor.shape)}')


def _is_readable(x: Tensor) -> bool:
    """Whether the values can be read now, without waiting for a GPU or breaking a graph."""
    return x.is_cpu and not (is_compiling() or torch.jit.is_tracing() or special_kind(x))
