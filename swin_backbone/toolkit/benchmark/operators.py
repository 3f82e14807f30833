"""Timing each operator beside its version in PyTorch or torchvision, at a detector's sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ... import backends
from ...backends import DeformableAttention, DeformableConv, FocalLoss, RoiAlign
from ...backends.geometry import ceil_div
from ...errors import require
from ...mmcv_ops.nms import nms
from .measure import INFERENCE, TRAINING, Contest
from .workloads import Case

PEER = 'PyTorch'


class _Nms(NamedTuple):
    scores: Tensor
    threshold: float


def run_operators(case: Case, names: Sequence[str], repeats: int) -> list[Contest]:
    """A contest for each operator. Tensors are in the case's dtype, without autocast."""
    contests = []
    for title, make in OPERATORS.items():
        torch.manual_seed(0)
        with case.device:
            x, step, leaves = make(case)
        contest = Contest(case, names, lambda name, case: nn.Module())
        for name, module in contest.models.items():
            module.compute = partial(_ours if name == 'ours' else _peer, x, step)  # type: ignore[assignment]
        contest.time(INFERENCE, _forward, repeats)
        if leaves:
            contest.time(TRAINING, partial(_both_ways, leaves), repeats)
        for result in contest.results.values():
            result.case = f'{title}, {case}'
        contests.append(contest)
    return contests


def deformable_attention(case: Case) -> tuple[Tensor, Any, list[Tensor]]:
    """A layer of DINO's encoder: every pixel of four levels samples around itself."""
    sides = [_sides(case, stride) for stride in (8, 16, 32, 64)]
    sizes = torch.tensor(sides)
    centres = [(torch.cartesian_prod(*map(torch.arange, s)) + 0.5) / torch.tensor(s) for s in sides]
    anchors = torch.cat(centres).flip(1)[:, None, None, None]
    samples = (case.batch, len(anchors), 8, 4, 4)
    offsets = 2 * torch.randn(8, 4, 4, 2) + torch.randn(*samples, 2)
    weights = torch.randn(*samples[:3], 16).softmax(3).view(samples)
    value, locations = torch.randn(*samples[:3], 32), anchors + offsets / sizes.flip(1)[:, None]
    value, locations, weights = leaves = _leaves(case, value, locations, weights)
    starts = sizes.prod(1).cumsum(0) - sizes.prod(1)
    return value, DeformableAttention(locations, weights, None, sizes, starts), leaves


def _deformable_conv(case: Case) -> tuple[Tensor, Any, list[Tensor]]:
    """A 3x3 layer of DyHead, on its finest level."""
    maps = [torch.randn(case.batch, channels, *_sides(case, 8)) for channels in (256, 18, 9)]
    x, offsets, mask, weight = leaves = _leaves(case, *maps, torch.randn(256, 256, 3, 3) / 48)
    return x, DeformableConv(offsets, mask, weight, None, (1, 1), (1, 1), (1, 1)), leaves


def _roi_align(case: Case) -> tuple[Tensor, Any, list[Tensor]]:
    """512 boxes for each image, on the finest level of an R-CNN."""
    [x] = leaves = _leaves(case, torch.randn(case.batch, 256, *_sides(case, 4)))
    images = torch.arange(case.batch).repeat_interleave(512)[:, None]
    corners = torch.rand(len(images), 2) * torch.tensor([case.width, case.height])
    boxes = torch.cat([images, corners, corners + 8 + 100 * torch.rand(len(images), 2)], 1)
    return x, RoiAlign(boxes, (7, 7), 0.25, 0, True), leaves


def _focal_loss(case: Case) -> tuple[Tensor, Any, list[Tensor]]:
    """RetinaNet's finest level."""
    height, width = _sides(case, 8)
    [x] = leaves = _leaves(case, torch.randn(case.batch * height * width * 9, 80))
    return x, FocalLoss(torch.randint(81, (len(x),)), None, 2.0, 0.25), leaves


def _nms(case: Case) -> tuple[Tensor, Any, list[Tensor]]:
    """The proposals of an R-CNN for one image, always in fp32."""
    corners = torch.rand(4000, 2) * torch.tensor([case.width, case.height])
    boxes = torch.cat([corners, corners + 8 + 100 * torch.rand(4000, 2)], 1)
    return boxes, _Nms(torch.rand(4000), 0.7), []


OPERATORS: dict[str, Callable[[Case], tuple[Tensor, Any, list[Tensor]]]] = {
    'deformable attention': deformable_attention,
    'deformable convolution': _deformable_conv,
    'RoIAlign': _roi_align,
    'focal loss': _focal_loss,
    'NMS': _nms,
}


def _sides(case: Case, stride: int) -> tuple[int, int]:
    return ceil_div(case.height, stride), ceil_div(case.width, stride)


def _leaves(case: Case, *tensors: Tensor) -> list[Tensor]:
    return [x.to(case.dtype).requires_grad_() for x in tensors]


def _ours(x: Tensor, step: Any) -> Tensor:
    if isinstance(step, _Nms):
        return nms(x, *step, offset=0)
    return backends.run_operator('auto', x, step)


def _peer(x: Tensor, step: Any) -> Tensor:
    """mmcv's and mmdet's versions for a CPU, and torchvision's operators."""
    if isinstance(step, DeformableAttention):
        peer = require('mmcv.ops.multi_scale_deform_attn', 'This benchmark')
        return peer.multi_scale_deformable_attn_pytorch(x, step.sizes.tolist(), *step[:2])
    if isinstance(step, FocalLoss):
        peer = require('mmdet.models.losses.focal_loss', 'This benchmark')
        is_target = nn.functional.one_hot(step.target, x.shape[1] + 1)[:, :-1]
        return peer.py_sigmoid_focal_loss(x, is_target, reduction='none')
    if isinstance(step, _Nms):
        return require('torchvision.ops', 'This benchmark').nms(x, *step)
    return backends.run_operator('reference', x, step)


def _forward(module: Any, round_: int) -> None:
    with torch.no_grad():
        module.compute()


def _both_ways(leaves: list[Tensor], module: Any, round_: int) -> None:
    out = module.compute()
    torch.autograd.grad(out, leaves, out.detach())
