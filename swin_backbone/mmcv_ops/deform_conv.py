"""Modulated deformable convolution: each tap of the kernel is moved by an offset, and masked."""

from __future__ import annotations

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from .precision import widened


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
    result = torchvision.ops.deform_conv2d(
        widened(input),
        _read_flat(offset, 2 * taps, output),
        widened(weight),
        widened(bias) if with_bias else None,
        stride=(stride_h, stride_w),
        padding=(pad_h, pad_w),
        dilation=(dilation_h, dilation_w),
        mask=_read_flat(mask, taps, output),
    )
    output.copy_(result)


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
    grad_output = widened(grad_output)
    moves = _read_flat(offset, 2 * taps, grad_output)
    # The public way would run the forward pass again.
    of_input, of_weight, of_moves, of_mask, of_bias = torch.ops.torchvision._deform_conv2d_backward(
        grad_output,
        widened(input),
        widened(weight),
        moves,
        _read_flat(mask, taps, grad_output),
        widened(bias) if with_bias else grad_output.new_zeros(len(weight)),
        *(stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w, group, deformable_group),
        True,  # there is a mask
    )
    # A tap at exactly -1 has a slope in torchvision and none in mmcv. Offsets start at zero, which
    # puts the taps of a padding of one just there.
    by_tap = len(input), deformable_group, kernel_h, kernel_w, 2, *grad_output.shape[2:]
    down, across = moves.view(by_tap).unbind(4)  # each (B, groups, kernel_h, kernel_w, H, W)
    y = down + _places(down, 2, stride_h, pad_h, dilation_h)[:, None, :, None]
    x = across + _places(across, 3, stride_w, pad_w, dilation_w)[:, None, :]
    of_moves = of_moves.reshape(by_tap).masked_fill(((y <= -1) | (x <= -1)).unsqueeze(4), 0)

    grad_input.copy_(of_input)
    grad_weight.copy_(of_weight)
    _write_flat(grad_offset, of_moves)
    _write_flat(grad_mask, of_mask)
    if with_bias:
        grad_bias.copy_(of_bias)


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
    return widened(x.flatten(1)[:, : shape.numel()]).unflatten(1, shape).contiguous()


def _write_flat(buffer: Tensor, gradient: Tensor) -> None:
    """Put the gradient where `_read_flat` read, and zeros after it."""
    unread = buffer.shape[1:].numel() - gradient.shape[1:].numel()
    buffer.copy_(F.pad(gradient.flatten(1), (0, unread)).view(buffer.shape))
