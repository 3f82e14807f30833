"""RoIAlign's average as a call of the library.

A box is a row of (image, x, y, width, height), in the map's pixels. Its bins have `samples` along
each side, or for 0 about one to a pixel. What is to be filled must hold zeros, as mmcv's does.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .arguments import Arguments

_ROI_ALIGN = 4  # `Kind` in csrc/call.h
_LONGEST = 2**15  # side of a box, in pixels or samples. Peers count the samples in 32 bits


def forward(x: Tensor, boxes: Tensor, samples: int, out: Tensor) -> None:
    """Fill `out`, (boxes, C, h, w), from the map `x`, (B, C, H, W)."""
    _run('x', x, boxes, samples, out)


def backward(grad: Tensor, boxes: Tensor, samples: int, grad_x: Tensor) -> None:
    """Fill `grad_x` with the gradient of the map, given that of the bins."""
    _run('grad_x', grad_x, boxes, samples, grad)


def check(shape: Sequence[int], boxes: Tensor, samples: int, size: Sequence[int]) -> None:
    """Raise ValueError unless these boxes can be cut into `size` bins on a map of this shape."""
    if len(shape) != 4 or not all(0 < side < 2**31 for side in shape[2:]):
        raise ValueError(f'RoIAlign needs a map of (B, C, H, W) with pixels, got {tuple(shape)}')
    if max(size) * max(samples, 1) > _LONGEST:
        raise ValueError(f'RoIAlign takes at most {_LONGEST} samples along a side of a box')
    rules = {
        f'is not in one of the {shape[0]} images': (boxes[:, 0] >= 0) & (boxes[:, 0] < shape[0]),
        'is not finite': boxes.isfinite().all(1),
        f'has a side of over {_LONGEST} pixels': (boxes[:, 3:].abs() <= _LONGEST).all(1),
    }
    for fault, holds in rules.items():
        if not holds.all():
            row = holds.tolist().index(False)
            raise ValueError(
                f"RoIAlign's box {row} {fault}: on the map, its image, x, y, width and height are "
                f'{boxes[row].tolist()}'
            )


def _run(name: str, map_: Tensor, boxes: Tensor, samples: int, out: Tensor) -> None:
    size, is_backward, fp32 = out.shape[2:], name == 'grad_x', [torch.float32]
    check(map_.shape, boxes, samples, size)
    if not out.numel():
        return
    (batch, channels, height, width), (down, across) = map_.shape, size
    call = Arguments(_ROI_ALIGN, (batch, height, width, channels), torch.float32, is_backward)
    call.given(name, map_.float(), map_.shape, fp32)
    call.given('boxes', boxes, (len(boxes), 5), fp32)
    call.given('out', out.float(), (len(boxes), channels, down, across), fp32)
    call.numbers.update(box_count=len(boxes), samples=max(samples, 0), size_y=down, size_x=across)
    call.run(16 * out.numel())
    filled, buffer = (map_, name) if is_backward else (out, 'out')
    filled.copy_(call.tensors[buffer])  # nothing to do where they are one tensor
