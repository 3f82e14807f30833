"""RoIAlign: each box of a map is cut into bins, and each bin pools bilinear samples.

On a CPU, our own kernel takes the average. torchvision does the rest.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from .. import log, torch_internals
from ..backends.native import library
from ..backends.native import roi_align as native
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
    if pool_mode == _AVERAGE and _is_native(input, rois):
        return native.forward(input, _on_the_map(rois, bins), sampling_ratio, output)
    _check(input.shape, rois, bins)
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
    if pool_mode == _AVERAGE and _is_native(grad_output, rois):
        return native.backward(grad_output, _on_the_map(rois, bins), sampling_ratio, grad_input)
    _check(grad_input.shape, rois, bins)
    if pool_mode == _AVERAGE:
        grad_input.copy_(_spread(grad_output, rois, bins, grad_input.shape))
        return
    total = widened(grad_input)
    for rows, grid, cells in _by_grid(rois, bins):
        grad_samples = F.max_unpool2d(grad_output[rows], argmax_y[rows], grid)
        total += _spread(grad_samples, rois[rows], cells, grad_input.shape)
    grad_input.copy_(total)


def _is_native(x: Tensor, rois: Tensor) -> bool:
    if not (_is_readable(x) and _is_readable(rois)) or torch_internals.observer():
        return False
    return x.dtype is torch.float32 and _has_kernel()


@cache
def _has_kernel() -> bool:
    if obstacle := library.obstacle():
        log.once(logging.INFO, f"RoIAlign is torchvision's on the CPU: {obstacle}")
    return obstacle is None


def _is_readable(x: Tensor) -> bool:
    """Whether the values can be read now, without waiting for a GPU or breaking a graph."""
    is_recorded = torch_internals.is_compiling() or torch.jit.is_tracing()
    return x.is_cpu and not is_recorded and not torch_internals.oddity(x)


def _check(shape: torch.Size, rois: Tensor, bins: _Bins) -> None:
    """Refuse the boxes for which torchvision would leave the map's memory."""
    if _is_readable(rois):
        native.check(shape, _on_the_map(rois, bins), bins.sampling_ratio, bins.size)


def _on_the_map(rois: Tensor, bins: _Bins) -> Tensor:
    """Return rows of (image, x, y, width, height) in the map's pixels, rounded as by mmcv."""
    corners = rois[:, 1:] * bins.spatial_scale - 0.5 * bins.aligned
    sides = corners[:, 2:] - corners[:, :2]
    return torch.cat(
        [rois[:, :1], corners[:, :2], sides if bins.aligned else sides.clamp(min=1)], 1
    )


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
    sides = _on_the_map(rois, bins)[:, [4, 3]].clamp(min=0)
    grids = (sides / sides.new_tensor(bins.size)).ceil().long()
    if bins.sampling_ratio > 0:
        grids.fill_(bins.sampling_ratio)
    for down, across in sorted({(y, x) for y, x in grids.tolist() if y and x}):
        rows = (grids[:, 0] == down) & (grids[:, 1] == across)
        size = bins.size[0] * down, bins.size[1] * across
        yield rows, (down, across), bins._replace(size=size, sampling_ratio=1)
