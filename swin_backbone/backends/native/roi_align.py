"""RoIAlign as a call of the library."""

from __future__ import annotations

import torch
from torch import Tensor

from ..interface import Saved
from ..shapes import boxes_on_the_map
from ..steps import RoiAlign
from .arguments import Arguments
from .calls import RoiAlignCall


def forward(x: Tensor, step: RoiAlign, dtype: torch.dtype, saves: bool) -> tuple[Tensor, Saved]:
    call = _call(x, step, False)
    call.in_fp32(map=x)
    out = call.new('out', (len(step.boxes), x.shape[1], *step.size), torch.float32).zero_()
    if out.numel():
        call.run(16 * out.numel())
    return out.to(x.dtype), ()


def backward(
    grad: Tensor, x: Tensor, step: RoiAlign, dtype: torch.dtype, saved: Saved, to_input: bool
) -> tuple[Tensor, None]:
    call = _call(x, step, True)
    call.in_fp32(out=grad)
    grad_x = call.new('map', x.shape, torch.float32).zero_()
    if grad.numel():
        call.run(16 * grad.numel())
    return grad_x, None


def _call(x: Tensor, step: RoiAlign, is_backward: bool) -> Arguments:
    call = Arguments(RoiAlignCall, is_backward, samples=max(step.samples, 0))
    call.numbers.update(zip(('batch', 'channels', 'height', 'width'), x.shape))
    call.numbers.update(box_count=len(step.boxes), bins_y=step.size[0], bins_x=step.size[1])
    call.in_fp32(boxes=boxes_on_the_map(step._replace(boxes=step.boxes.float())))
    return call
