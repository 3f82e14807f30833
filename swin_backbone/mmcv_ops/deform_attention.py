"""Multi-scale deformable attention. `im2col_step`, a batch size of mmcv's kernel, has no effect."""

from __future__ import annotations

from torch import Tensor

from ..backends import DeformableAttention, operator_gradients, run_operator
from .buffers import fill


def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    """Return (B, queries, heads * D). `backends.DeformableAttention` has the other shapes."""
    levels = value_spatial_shapes, value_level_start_index
    step = DeformableAttention(sampling_locations, attention_weights, None, *levels)
    return run_operator('auto', value, step)


def ms_deform_attn_gradients(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    im2col_step: int,
) -> list[Tensor]:
    """Return the gradients of the value, the locations and the weights, as Deformable DETR's op."""
    levels = value_spatial_shapes, value_level_start_index
    step = DeformableAttention(sampling_locations, attention_weights, None, *levels)
    grad_value, grads = operator_gradients(grad_output, value, step)
    pairs = zip((grad_value, grads.locations, grads.weights), (value, *step[:2]))
    return [grad.to(tensor) for grad, tensor in pairs]


def ms_deform_attn_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: int,
) -> None:
    """Fill the three gradients, as mmcv's op does."""
    levels = value_spatial_shapes, value_level_start_index
    samples = sampling_locations, attention_weights
    grads = ms_deform_attn_gradients(value, *levels, *samples, grad_output, im2col_step)
    for buffer, grad in zip((grad_value, grad_sampling_loc, grad_attn_weight), grads):
        fill(buffer, grad)
