"""Launching deformable attention: one kernel each way."""

from __future__ import annotations

from functools import cache

import torch
import triton
from torch import Tensor

from ...torch_internals import resolved
from ..determinism import report_atomics
from ..geometry import ceil_div
from ..interface import Saved
from ..steps import DeformableAttention
from . import deformable_kernels as kernels
from .launch import Launcher, small_operand

# For each kernel: the values that a program samples at a time, the most points, and its warps.
TILES = dict(forward=(2048, 4, 4), backward=(1024, 4, 4))


def forward(
    value: Tensor, step: DeformableAttention, dtype: torch.dtype, saves: bool
) -> tuple[Tensor, Saved]:
    batch, queries, heads = step.weights.shape[:3]
    shape = batch, queries, heads * value.shape[3]
    if not step.weights.numel():
        return value.new_zeros(shape), ()
    out = value.new_empty(shape)
    _launch('forward', value, step, out)
    return out, ()


def backward(
    grad: Tensor,
    value: Tensor,
    step: DeformableAttention,
    dtype: torch.dtype,
    saved: Saved,
    to_input: bool,
) -> tuple[Tensor, DeformableAttention]:
    report_atomics(DeformableAttention, value.device)
    grad_value = value.new_zeros(value.shape, dtype=torch.float32)
    of_locations = step.locations.new_empty(step.locations.shape)
    of_weights = grad_value.new_empty(step.weights.shape)
    if step.weights.numel():
        grad = grad.to(value.dtype).contiguous()
        _launch('backward', value, step, grad, grad_value, of_locations, of_weights)
    return grad_value, DeformableAttention(of_locations, of_weights, None, None, None)  # type: ignore[arg-type]


def _launch(name: str, value: Tensor, step: DeformableAttention, *results: Tensor) -> None:
    batch, queries, heads, levels, points = step.weights.shape
    inputs = [resolved(x).contiguous() for x in (value, step.locations, step.weights)]
    anchors = inputs[1] if step.anchors is None else small_operand(step.anchors)  # else never read
    anchor_width = 0 if step.anchors is None else anchors.shape[-1]
    launcher = _launcher(name, value.shape[3], levels, points, anchor_width, step.takes_logits)
    programs = batch * heads * ceil_div(queries, launcher.constants['ROWS'])
    sizes, starts = step.sizes.long().contiguous(), step.starts.long().contiguous()
    launcher(programs, (*inputs, anchors, sizes, starts, *results), value.shape[1], queries, heads)


@cache
def _launcher(
    name: str, width: int, levels: int, points: int, anchor_width: int, takes_logits: bool
) -> Launcher:
    values, most_points, warps = TILES[name]
    lanes, slots = triton.next_power_of_2(width), min(triton.next_power_of_2(points), most_points)
    return Launcher(
        getattr(kernels, name),
        HEAD=width,
        LANES=lanes,
        LEVELS=levels,
        POINTS=points,
        SLOTS=slots,
        ALL_SLOTS=triton.next_power_of_2(levels * points),
        ANCHOR=anchor_width,
        LOGITS=takes_logits,
        ROWS=min(max(values // (lanes * slots), 1), 64),
        num_warps=warps,
        num_stages=1,
    )
