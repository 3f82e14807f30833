"""Whether the fast path gives the reference's maps and gradients on this device."""

from __future__ import annotations

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from . import contenders
from .workloads import Case

_BOUNDS = dict(maps=1e-4, gradients=1e-3)


class Difference(NamedTuple):
    """From the reference in fp64, as a share of the largest value."""

    of: str
    ours: float
    reference: float  # in the same precision as ours

    @property
    def is_small(self) -> bool:
        """In 16 bits or TF32 the reference is itself beyond the bounds, and sets the measure."""
        return self.ours <= max(_BOUNDS[self.of], 3 * self.reference)


def differences(case: Case, spec: contenders.Spec) -> list[Difference]:
    torch.manual_seed(0)
    model = contenders.ours(spec).to(case.device)
    with torch.no_grad():  # a new model's zero biases and unit norms would hide mistakes
        for name, parameter in model.named_parameters():
            if parameter.dim() == 1 or 'bias_table' in name:
                parameter.add_(torch.randn_like(parameter), alpha=0.3)
    image = case.images(0)
    ours = _step(model, image, case)
    model.backend = 'reference'  # type: ignore[assignment]
    reference = _step(model, image, case)
    exact = _step(copy.deepcopy(model).double(), image.double(), case)
    return [
        Difference(kind, _error(ours[i], exact[i]), _error(reference[i], exact[i]))
        for i, kind in enumerate(_BOUNDS)
    ]


def _step(model: nn.Module, image: Tensor, case: Case) -> list[list[Tensor]]:
    with case.autocast():  # which leaves fp64 alone
        maps = model(image)
    weights = [torch.arange(x.numel()).sin().view(x.shape).to(x) for x in maps]
    return [maps, list(torch.autograd.grad(maps, list(model.parameters()), weights))]


def _error(found: list[Tensor], right: list[Tensor]) -> float:
    errors = [(a - b).abs().max() / b.abs().max().clamp(min=0.1) for a, b in zip(found, right)]
    return torch.stack(errors).max().item()  # NaN if any is
