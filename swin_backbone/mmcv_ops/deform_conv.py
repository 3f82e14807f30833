"""Modulated deformable convolution: each tap of the kernel is moved by an offset, and masked."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends import DeformableConv, operator_gradients, run_operator
from ..backends.casts import widened
from .buffers import fill


def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    group: int,
    deformable_group: int,
    with_bias: bool,
) -> None:
    """Fill `output`. `ones` and `columns` are the working memory of mmcv's kernel, and unused."""
    taps = deformable_group * kernel_h * kernel_w
    moves, mask = _read_flat(offset, 2 * taps, output), _read_flat(mask, taps, output)
    geometry = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
    step = DeformableConv(moves, mask, weight, bias if with_bias else None, *geometry)
    fill(output, run_operator('auto', input, step))


def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    group: int,
    deformable_group: int,
    with_bias: bool,
) -> None:
    """Fill the five gradients."""
    taps = deformable_group * kernel_h * kernel_w
    moves, mask = _read_flat(offset, 2 * taps, grad_output), _read_flat(mask, taps, grad_output)
    geometry = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
    step = DeformableConv(moves, mask, weight, bias if with_bias else None, *geometry)
    of_input, grads = operator_gradients(grad_output, input, step)
    # A tap at exactly -1 has a gradient in torchvision and none in mmcv. Offsets start at zero,
    # which puts the taps of a padding of one just there.
    by_tap = len(input), deformable_group, kernel_h, kernel_w, 2, *grad_output.shape[2:]
    down, across = widened(moves).reshape(by_tap).unbind(4)  # (B, groups, taps down, across, H, W)
    y = down + _places(down, 2, stride_h, pad_h, dilation_h)[:, None, :, None]
    x = across + _places(across, 3, stride_w, pad_w, dilation_w)[:, None, :]
    of_moves = grads.offsets.reshape(by_tap).masked_fill(((y <= -1) | (x <= -1)).unsqueeze(4), 0)

    fill(grad_input, of_input)
    fill(grad_weight, grads.weight)
    _write_flat(grad_offset, of_moves)
    _write_flat(grad_mask, grads.mask)
    if with_bias:
        fill(grad_bias, grads.bias)


def _places(moves: Tensor, axis: int, stride: int, padding: int, dilation: int) -> Tensor:
    """Return where the taps lie along one axis before they move: (kernel's side, output's side)."""
    taps, pixels = (torch.arange(moves.shape[i], device=moves.device) for i in (axis, axis + 2))
    return taps[:, None] * dilation + pixels * stride - padding


def _read_flat(x: Tensor, channels: int, output: Tensor) -> Tensor:
    """Return each image's first numbers in `x`, as a map of the output's height and width.

    That is how mmcv reads offsets and masks. DyHead passes larger ones than its output, and its
    released weights were trained so: to crop them would give other numbers.
    """
    shape = torch.Size([channels, *output.shape[2:]])
    if x.shape[1:].numel() < shape.numel():
        raise ValueError(
            f'a deformable convolution needs offsets or masks of {tuple(shape)} for each image, '
            f'and got {tuple(x.shape[1:])}'
        )
    return x.flatten(1)[:, : shape.numel()].unflatten(1, shape)


def _write_flat(buffer: Tensor, gradient: Tensor) -> None:
    """Put the gradient where `_read_flat` read, and zeros after it."""
    unread = buffer.shape[1:].numel() - gradient.shape[1:].numel()
    buffer.copy_(F.pad(gradient.flatten(1), (0, unread)).view(buffer.shape))
