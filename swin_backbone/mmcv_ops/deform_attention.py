"""Multi-scale deformable attention: a weighted sum of bilinear samples from maps of several sizes.

Both passes take one map at a time, so that they hold only that map's samples.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from .precision import widened


def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    """Return (B, queries, heads * D).

    Args:
        value: (B, pixels of all maps, heads, D).
        value_spatial_shapes: each map's height and width.
        value_level_start_index: each map's first pixel.
        sampling_locations: (B, queries, heads, maps, points, 2), as x and y from 0 to 1.
        attention_weights: (B, queries, heads, maps, points).
        im2col_step: a batch size of mmcv's kernel, which has no effect on the result.
    """
    total = widened(value.new_zeros(()))
    for level, pixels, size in _levels(value_spatial_shapes, value_level_start_index):
        parts = (
            value[:, pixels],
            sampling_locations[:, :, :, level],
            attention_weights[:, :, :, level],
        )
        total = total + _attend(size, *map(widened, parts))
    return total.to(value.dtype).contiguous()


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
    """Fill the three gradients. The samples are taken again, since the forward pass keeps none."""
    for level, pixels, size in _levels(value_spatial_shapes, value_level_start_index):
        parts = (
            value[:, pixels],
            sampling_locations[:, :, :, level],
            attention_weights[:, :, :, level],
        )
        leaves = [widened(part.detach()).requires_grad_() for part in parts]
        with torch.enable_grad():
            gradients = torch.autograd.grad(_attend(size, *leaves), leaves, widened(grad_output))
        grad_value[:, pixels] = gradients[0]
        grad_sampling_loc[:, :, :, level] = gradients[1]
        grad_attn_weight[:, :, :, level] = gradients[2]


def _levels(shapes: Tensor, starts: Tensor) -> Iterator[tuple[int, slice, tuple[int, int]]]:
    """Yield each map's number, its pixels within `value`, and its height and width."""
    for level, ((height, width), start) in enumerate(zip(shapes.tolist(), starts.tolist())):
        yield level, slice(start, start + height * width), (height, width)


def _attend(size: tuple[int, int], value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """Return one map's share of the result."""
    maps = value.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, size)  # (B * heads, D, H, W)
    grid = 2 * locations.transpose(1, 2).flatten(0, 1) - 1  # (B * heads, queries, points, 2)
    samples = F.grid_sample(maps, grid, align_corners=False)  # (B * heads, D, queries, points)
    sums = (samples * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(3)
    return sums.unflatten(0, (len(value), -1)).flatten(1, 2).transpose(1, 2)
