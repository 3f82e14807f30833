"""The sigmoid focal loss: a cross-entropy for each class, scaled down where it is nearly right."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from .precision import widened


def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    """Fill `output` with the loss of each logit in `input`, (N, C).

    `target` holds N classes, of which C is the background. `weight` is (C,) or empty.
    """
    signs, factors = _signs_and_factors(input, target, weight, alpha)
    margins = signs * input
    output.copy_(factors * (-margins).sigmoid() ** gamma * -F.logsigmoid(margins))


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    """Fill `grad_input` with the slope of each logit's loss."""
    signs, factors = _signs_and_factors(input, target, weight, alpha)
    margins = signs * input
    right, wrong = margins.sigmoid(), (-margins).sigmoid()
    slopes = wrong**gamma * (gamma * right * F.logsigmoid(margins) - wrong)
    grad_input.copy_(signs * factors * slopes)


def _signs_and_factors(
    input: Tensor, target: Tensor, weight: Tensor, alpha: float
) -> tuple[Tensor, Tensor]:
    """Return for each logit +1 if it is its row's class or else -1, and the factor of its loss."""
    is_target = target[:, None] == torch.arange(input.shape[1], device=input.device)
    one = widened(input.new_ones(()))
    factors = torch.where(is_target, alpha * one, (1 - alpha) * one)
    if weight.numel():
        factors *= F.pad(weight, (0, 1), value=1.0)[target, None]  # the background has none
    return torch.where(is_target, one, -one), factors
