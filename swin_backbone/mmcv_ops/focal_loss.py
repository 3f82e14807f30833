"""The sigmoid focal loss. `weight` is (C,), or empty for none."""

from __future__ import annotations

from torch import Tensor

from ..backends import FocalLoss, operator_gradients, run_operator
from .buffers import fill


def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    """Fill `output` with the loss of each logit in `input`."""
    step = FocalLoss(target, weight if weight.numel() else None, gamma, alpha)
    fill(output, run_operator('auto', input, step))


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    """Fill `grad_input` with the gradient of each logit's loss."""
    step = FocalLoss(target, weight if weight.numel() else None, gamma, alpha)
    ones = input.new_ones(()).expand_as(input)
    fill(grad_input, operator_gradients(ones, input, step)[0])
