"""Deformable convolution by torchvision, without running it again for the backward pass."""

from __future__ import annotations

import torch
from torch import Tensor

from ...errors import require
from ..casts import widened
from ..determinism import atomics_allowed
from ..interface import Saved
from ..reference.operators import deformable_conv
from ..steps import DeformableConv


def forward(
    x: Tensor, step: DeformableConv, dtype: torch.dtype, saves: bool
) -> tuple[Tensor, Saved]:
    return deformable_conv(x, step), ()


def backward(
    grad: Tensor, x: Tensor, step: DeformableConv, dtype: torch.dtype, saved: Saved, to_input: bool
) -> tuple[Tensor, DeformableConv]:
    require('torchvision', 'Deformable convolution')
    grad, weight = widened(grad), widened(step.weight)
    mask = grad.new_zeros(len(x), 1) if step.mask is None else widened(step.mask)
    bias = grad.new_zeros(len(weight)) if step.bias is None else widened(step.bias)
    groups = x.shape[1] // weight.shape[1], step.offsets.shape[1] // (2 * weight[0, 0].numel())
    tensors = grad, widened(x), weight, widened(step.offsets), mask, bias
    with atomics_allowed(DeformableConv, x.device):
        grad_x, of_weight, of_offsets, of_mask, of_bias = (
            torch.ops.torchvision._deform_conv2d_backward(
                *tensors,
                *step.stride,
                *step.padding,
                *step.dilation,
                *groups,
                step.mask is not None,
            )
        )
    return grad_x, step._replace(offsets=of_offsets, mask=of_mask, weight=of_weight, bias=of_bias)
