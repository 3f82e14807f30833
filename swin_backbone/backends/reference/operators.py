"""The operators of detectors and segmenters. Each computes in at least fp32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import require
from ..casts import widened
from ..steps import DeformableAttention, DeformableConv, FocalLoss, RoiAlign


def deformable_attention(value: Tensor, step: DeformableAttention) -> Tensor:
    batch, queries, heads = step.weights.shape[:3]
    locations, weights = _locations(step), widened(step.weights)
    if step.takes_logits:
        weights = weights.flatten(3).softmax(3).view_as(weights)
    # Each head is an image of its own: (B * heads, ...).
    maps = widened(value).permute(0, 2, 3, 1).flatten(0, 1)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1)
    grids = torch.where(grids.abs() < 1e6, grids, -3.0)  # what is not finite lies outside
    weights = weights.transpose(1, 2).flatten(0, 1)
    # An empty sum, by which every input has a gradient even if there is nothing to sample.
    total = sum(x.flatten()[:0].sum() for x in (maps, grids, weights))
    total = total + maps.new_zeros(batch * heads, value.shape[3], queries)
    levels = torch.column_stack([step.sizes, step.starts]).tolist()
    for level, (height, width, start) in enumerate(levels):
        if height and width and total.numel():
            pixels = maps[:, :, start : start + height * width].unflatten(2, (height, width))
            samples = F.grid_sample(pixels, grids[:, :, level].to(maps), align_corners=False)
            total = total + (samples * weights[:, None, :, level]).sum(3)
    total = total.view(batch, heads * value.shape[3], queries)
    return total.transpose(1, 2).to(value.dtype).contiguous()


def _locations(step: DeformableAttention) -> Tensor:
    """Where the samples are taken, as x and y from 0 to 1."""
    offsets = widened(step.locations)
    if step.anchors is None:
        return offsets
    anchors = step.anchors.detach()[:, :, None, :, None]
    if anchors.shape[-1] == 2:
        return anchors + offsets / step.sizes.flip(1).clamp(min=1)[:, None]
    return anchors[..., :2] + offsets / offsets.shape[4] * anchors[..., 2:] * 0.5


def deformable_conv(x: Tensor, step: DeformableConv) -> Tensor:
    convolve = require('torchvision.ops', 'Deformable convolution').deform_conv2d
    offsets, mask, weight, bias = (None if t is None else widened(t) for t in step[:4])  # type: ignore[arg-type]
    return convolve(widened(x), offsets, weight, bias, *step[4:], mask).to(x.dtype)


def roi_align(x: Tensor, step: RoiAlign) -> Tensor:
    require('torchvision', 'RoIAlign')
    wide = widened(x)
    boxes = without_reversed_boxes(step).to(wide.dtype)
    # In deterministic mode, torchvision's own function would sample the whole map for each bin.
    pool = torch.ops.torchvision.roi_align
    return pool(wide, boxes, step.scale, *step.size, step.samples, step.is_aligned).to(x.dtype)


def without_reversed_boxes(step: RoiAlign) -> Tensor:
    """The boxes, with a side of zero for each that is negative and so has no samples.

    torchvision would ask for memory for a negative number of samples.
    """
    boxes = step.boxes.detach()
    if step.samples > 0 or not step.is_aligned:
        return boxes
    return torch.cat([boxes[:, :3], torch.maximum(boxes[:, 3:], boxes[:, 1:3])], 1)


def focal_loss(logits: Tensor, step: FocalLoss) -> Tensor:
    wide = widened(logits)
    is_target = step.target[:, None] == torch.arange(logits.shape[1], device=logits.device)
    margins = torch.where(is_target, wide, -wide)
    losses = (step.gamma * F.logsigmoid(-margins)).exp() * -F.logsigmoid(margins)
    losses = torch.where(is_target, step.alpha * losses, (1 - step.alpha) * losses)
    if step.weight is not None:  # the background has none
        losses = losses * F.pad(step.weight.detach(), (0, 1), value=1.0)[step.target, None]
    return losses.to(logits.dtype)


OPERATORS: dict[type, Callable[[Tensor, Any], Tensor]] = {
    DeformableAttention: deformable_attention,
    DeformableConv: deformable_conv,
    RoiAlign: roi_align,
    FocalLoss: focal_loss,
}
