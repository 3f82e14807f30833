"""Deformable convolution as a call of the library."""

from __future__ import annotations

import torch
from torch import Tensor

from ..interface import Saved
from ..steps import DeformableConv
from .arguments import Arguments
from .calls import DeformableConvCall


def forward(
    x: Tensor, step: DeformableConv, dtype: torch.dtype, saves: bool
) -> tuple[Tensor, Saved]:
    call = _call(x, step, False)
    out = call.new('out', (len(x), len(step.weight), *step.offsets.shape[2:]), torch.float32)
    if len(x):
        call.run(out.numel() * step.weight[0].numel())
    return out.to(x.dtype), ()


def backward(
    grad: Tensor, x: Tensor, step: DeformableConv, dtype: torch.dtype, saved: Saved, to_input: bool
) -> tuple[Tensor, DeformableConv]:
    call = _call(x, step, True)
    inputs = dict(call.tensors)
    grads = {name: call.new(f'grad_{name}', t.shape, t.dtype) for name, t in inputs.items()}
    call.in_fp32(out=grad)
    if len(x):
        call.run(grad.numel() * step.weight[0].numel())
    else:
        for tensor in grads.values():
            tensor.zero_()
    grad_x, grads['weight'] = grads.pop('x'), grads['weight'].permute(0, 3, 1, 2).contiguous()
    return grad_x, step._replace(**grads)  # type: ignore[arg-type]


def _call(x: Tensor, step: DeformableConv, is_backward: bool) -> Arguments:
    outputs, in_group, *kernel = step.weight.shape
    call = Arguments(DeformableConvCall, is_backward, outputs=outputs)
    call.numbers.update(zip(('batch', 'channels', 'height', 'width'), x.shape))
    call.numbers.update(zip(('out_height', 'out_width'), step.offsets.shape[2:]))
    call.numbers['groups'] = x.shape[1] // in_group
    call.numbers['offset_groups'] = step.offsets.shape[1] // (2 * kernel[0] * kernel[1])
    pairs = dict(kernel=kernel, stride=step.stride, padding=step.padding, dilation=step.dilation)
    for name, (down, across) in pairs.items():
        call.numbers.update({f'{name}_y': down, f'{name}_x': across})
    weight = step.weight.permute(0, 2, 3, 1)
    call.in_fp32(x=x, offsets=step.offsets, mask=step.mask, weight=weight, bias=step.bias)
    return call
