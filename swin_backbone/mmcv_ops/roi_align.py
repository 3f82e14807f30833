"""RoIAlign, whose bins take the average of their samples or the largest."""

from __future__ import annotations

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends import RoiAlign, operator_gradients, run_operator, shapes
from ..backends.casts import widened
from .buffers import fill

_MAX, _AVERAGE = range(2)


def roi_align_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    """Fill `output`, (N, C, h, w), from the map `input` and N rows of (image, x1, y1, x2, y2).

    Max pooling leaves the index of each bin's largest sample in `argmax_y`, for the backward pass.
    """
    step = RoiAlign(rois, (aligned_height, aligned_width), spatial_scale, sampling_ratio, aligned)
    if pool_mode == _AVERAGE:
        fill(output, run_operator('auto', input, step))
        return
    shapes.check(input, step)
    argmax_y.data = torch.zeros_like(output, dtype=torch.long)  # bf16 could not count that far
    for rows, grid, samples in _by_grid(step):
        sampled = run_operator('auto', widened(input), samples)
        largest, argmax_y[rows] = F.max_pool2d(sampled, grid, return_indices=True)
        output[rows] = largest.to(output.dtype)


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    """Fill `grad_input` with the gradient of the map."""
    step = RoiAlign(rois, (aligned_height, aligned_width), spatial_scale, sampling_ratio, aligned)
    if pool_mode == _AVERAGE:  # of the map, only its shape is read
        fill(grad_input, operator_gradients(grad_output, grad_input, step)[0])
        return
    shapes.check(grad_input, step, grad_output)
    total = widened(grad_input)
    for rows, _, samples in _by_grid(step):
        of_largest = widened(grad_output[rows]).flatten(2)
        of_samples = of_largest.new_zeros(*of_largest.shape[:2], *samples.size)
        of_samples.flatten(2).scatter_(2, argmax_y[rows].flatten(2), of_largest)
        total += operator_gradients(of_samples, total, samples)[0]
    grad_input.copy_(total)


def _by_grid(step: RoiAlign) -> Iterator[tuple[Tensor, tuple[int, int], RoiAlign]]:
    """Group the boxes by their bins' grid of samples: yield the rows, the grid, and a step.

    That step has a bin for each sample, since the average of one sample is that sample. A box
    without an area has no samples, and is left out.
    """
    step = step._replace(boxes=widened(step.boxes))
    sides = shapes.boxes_on_the_map(step)[:, [4, 3]].clamp(min=0)
    grids = (sides / sides.new_tensor(step.size)).ceil().long()
    if step.samples > 0:
        grids.fill_(step.samples)
    for down, across in sorted({(y, x) for y, x in grids.tolist() if y and x}):
        rows = (grids[:, 0] == down) & (grids[:, 1] == across)
        size = step.size[0] * down, step.size[1] * across
        yield rows, (down, across), step._replace(boxes=step.boxes[rows], size=size, samples=1)
