"""What is timed. A workload maps a model and the number of a round to one piece of work."""

from __future__ import annotations

import random
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

Workload = Callable[[Any, int], None]
_listed: WeakKeyDictionary[nn.Module, list[nn.Parameter]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Case:
    batch: int
    height: int
    width: int
    device: torch.device
    dtype: torch.dtype
    size_varies: bool

    def __str__(self) -> str:
        return f'{self.batch} x {"up to " * self.size_varies}{self.height}x{self.width}'

    @property
    def is_exact(self) -> bool:
        return self.dtype == torch.float32

    def images(self, round_: int) -> Tensor:
        return _images(self, round_ if self.size_varies else None)

    def autocast(self) -> Any:
        return nullcontext() if self.is_exact else torch.autocast(self.device.type, self.dtype)

    def infer(self, model: nn.Module, round_: int) -> None:
        with torch.no_grad(), self.autocast():
            model(self.images(round_))

    def train(self, model: nn.Module, round_: int) -> None:
        with self.autocast():
            loss = torch.stack(
                [x.mean(dtype=torch.float32) for x in model(self.images(round_))]
            ).sum()
        loss.backward()
        for parameter in _parameters(model):
            parameter.grad = None


def _parameters(model: nn.Module) -> list[nn.Parameter]:
    """Listed once, as an optimizer lists them. `model.zero_grad()` walks every module anew."""
    if model not in _listed:
        _listed[model] = list(model.parameters())
    return _listed[model]


@lru_cache(maxsize=1)
def _images(case: Case, round_: int | None) -> Tensor:
    """With a round, a size from 60% to all of the case's, padded to 32 as detectors do."""
    height, width = case.height, case.width
    if round_ is not None:
        draw = random.Random(round_)
        height, width = (
            max(int(side * draw.uniform(0.6, 1)) // 32, 1) * 32 for side in (height, width)
        )
    return torch.randn(case.batch, 3, height, width, device=case.device)
