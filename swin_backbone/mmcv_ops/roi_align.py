"""RoIAlign: each box of a map is cut into bins, and each bin pools bilinear samples."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from .precision import widened

_MAX, _AVERAGE = range(2)


class _Bins(NamedTuple):
    """How boxes are cut up. The fields are in the order of torchvision's arguments."""

    size: tuple[int, int]
    spatial_scale: float
    sampling_ratio: int  # samples along a bin's side; 0 for about one to a pixel
    aligned: bool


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
    bins = _Bins((aligned_height, aligned_width), spatial_scale, sampling_ratio, aligned)
    input = widened(input)
    rois = rois.to(input.dtype)
    if pool_mode == _AVERAGE:
        output.copy_(torchvision.ops.roi_align(input, rois, *bins))
        return
    argmax_y.data = torch.zeros_like(output, dtype=torch.long)  # bf16 could not count that far
    for rows, grid, cells in _by_grid(rois, bins):
        samples = torchvision.ops.roi_align(input, rois[rows], *cells)
        largest, argmax_y[rows] = F.max_pool2d(samples, grid, return_indices=True)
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
    bins = _Bins((aligned_height, aligned_width), spatial_scale, sampling_ratio, aligned)
    grad_output = widened(grad_output)
    rois = rois.to(grad_output.dtype)
    if pool_mode == _AVERAGE:
        grad_input.copy_(_spread(grad_output, rois, bins, grad_input.shape))
        return
    total = widened(grad_input)
    for rows, grid, cells in _by_grid(rois, bins):
        grad_samples = F.max_unpool2d(grad_output[rows], argmax_y[rows], grid)
        total += _spread(grad_samples, rois[rows], cells, grad_input.shape)
    grad_input.copy_(total)


def _spread(gradient: Tensor, rois: Tensor, bins: _Bins, shape: torch.Size) -> Tensor:
    """Return the gradient of a map of this shape. The public way would need the map itself."""
    return torch.ops.torchvision._roi_align_backward(
        gradient, rois, bins.spatial_scale, *bins.size, *shape, bins.sampling_ratio, bins.aligned
    )


def _by_grid(rois: Tensor, bins: _Bins) -> Iterator[tuple[Tensor, tuple[int, int], _Bins]]:
    """Group the boxes by their bins' grid of samples: yield rows, grid and bins of one sample each.

    torchvision only averages, but the average of one sample is that sample. A box without an area
    has no samples, and is left out.
    """
    corners = rois[:, [2, 1, 4, 3]] * bins.spatial_scale - 0.5 * bins.aligned
    sides = (corners[:, 2:] - corners[:, :2]).clamp(min=0 if bins.aligned else 1)
    grids = (sides / sides.new_tensor(bins.size)).ceil().long()
    if bins.sampling_ratio > 0:
        grids.fill_(bins.sampling_ratio)
    for down, across in sorted({(y, x) for y, x in grids.tolist() if y and x}):
        rows = (grids[:, 0] == down) & (grids[:, 1] == across)
        size = bins.size[0] * down, bins.size[1] * across
        yield rows, (down, across), bins._replace(size=size, sampling_ratio=1)
