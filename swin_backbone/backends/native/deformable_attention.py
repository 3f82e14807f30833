"""Deformable attention as a call of the library."""

from __future__ import annotations

import torch
from torch import Tensor

from ..interface import Saved
from ..steps import DeformableAttention
from .arguments import Arguments
from .calls import DeformableAttentionCall


def forward(
    value: Tensor, step: DeformableAttention, dtype: torch.dtype, saves: bool
) -> tuple[Tensor, Saved]:
    call, (batch, queries, heads) = _call(value, step, False), step.weights.shape[:3]
    out = call.new('out', (batch, queries, heads * value.shape[3]), torch.float32)
    _run(call, value, step, out)
    return out.to(value.dtype), ()


def backward(
    grad: Tensor,
    value: Tensor,
    step: DeformableAttention,
    dtype: torch.dtype,
    saved: Saved,
    to_input: bool,
) -> tuple[Tensor, DeformableAttention]:
    call = _call(value, step, True)
    call.in_fp32(out=grad)
    grad_value = call.new('grad_value', value.shape, torch.float32).zero_()
    of_locations = call.new('grad_locations', step.locations.shape, torch.float32)
    of_weights = call.new('grad_weights', step.weights.shape, torch.float32)
    _run(call, value, step, of_locations, of_weights)
    return grad_value, DeformableAttention(of_locations, of_weights, None, None, None)  # type: ignore[arg-type]


def _call(value: Tensor, step: DeformableAttention, is_backward: bool) -> Arguments:
    _, queries, _, levels, points = step.weights.shape
    call = Arguments(DeformableAttentionCall, is_backward, takes_logits=step.takes_logits)
    call.numbers.update(zip(('batch', 'pixels', 'heads', 'width'), value.shape))
    call.numbers.update(queries=queries, levels=levels, points=points)
    call.numbers['anchor_width'] = 0 if step.anchors is None else step.anchors.shape[-1]
    call.in_fp32(value=value, locations=step.locations, weights=step.weights, anchors=step.anchors)
    call.given('sizes', step.sizes.long(), (levels, 2), [torch.int64])
    call.given('starts', step.starts.long(), (levels,), [torch.int64])
    return call


def _run(call: Arguments, value: Tensor, step: DeformableAttention, *results: Tensor) -> None:
    """Fill `results`: with zeros, if there is nothing to sample."""
    if step.weights.numel() and value.numel():
        call.run(16 * step.weights.numel() * value.shape[3])
    else:
        for result in results:
            result.zero_()
