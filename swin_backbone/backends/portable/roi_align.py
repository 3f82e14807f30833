"""RoIAlign by torchvision. Its backward pass needs only the map's shape."""

from __future__ import annotations

import torch
from torch import Tensor

from ...errors import require
from ..casts import widened
from ..determinism import atomics_allowed
from ..interface import Saved
from ..reference.operators import roi_align, without_reversed_boxes
from ..steps import RoiAlign


def forward(x: Tensor, step: RoiAlign, dtype: torch.dtype, saves: bool) -> tuple[Tensor, Saved]:
    return roi_align(x, step), ()


def backward(
    grad: Tensor, x: Tensor, step: RoiAlign, dtype: torch.dtype, saved: Saved, to_input: bool
) -> tuple[Tensor, None]:
    require('torchvision', 'RoIAlign')
    grad = widened(grad)
    boxes = without_reversed_boxes(step).to(grad.dtype)
    with atomics_allowed(RoiAlign, x.device):
        grad_x = torch.ops.torchvision._roi_align_backward(
            grad, boxes, step.scale, *step.size, *x.shape, step.samples, step.is_aligned
        )
    return grad_x, None
