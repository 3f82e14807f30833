"""What is timed: a Swin's architecture, the images that it is given, and a step on them."""

from __future__ import annotations

import random
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

Workload = Callable[[nn.Module, int], None]  # one step of a model, in the round of this number
# Listed once, as an optimizer lists them. `model.zero_grad()` would walk every module at each step.
_parameters: WeakKeyDictionary[nn.Module, list[nn.Parameter]] = WeakKeyDictionary()


class Architecture(NamedTuple):
    """Arguments of `SwinBackbone`. The defaults make Swin-T."""

    embed_dims: int = 96
    depths: tuple[int, ...] = (2, 2, 6, 2)
    num_heads: tuple[int, ...] = (3, 6, 12, 24)
    window_size: int = 7
    drop_path_rate: float = 0.0
    version: int = 1


@dataclass(frozen=True)
class Case:
    """One table of the benchmark. Any `dtype` but fp32 means autocast."""

    batch: int
    height: int
    width: int
    device: torch.device
    dtype: torch.dtype = torch.float32
    size_varies: bool = False
    swin: Architecture = Architecture()
    channels: int = 3
    slices: int | None = None  # of a volume or a video
    code: Path | None = None  # of a model that is in no package

    def __str__(self) -> str:
        sides = 'x'.join(map(str, self.sides()))
        return f'{self.batch} x up to {sides}' if self.size_varies else f'{self.batch} x {sides}'

    def sides(self) -> list[int]:
        return [side for side in (self.slices, self.height, self.width) if side]

    def images(self, round_: int) -> Tensor:
        return _images(self, round_ if self.size_varies else 0)

    def autocast(self) -> AbstractContextManager:
        is_exact = self.dtype == torch.float32
        return nullcontext() if is_exact else torch.autocast(self.device.type, self.dtype)

    def infer(self, model: nn.Module, round_: int) -> None:
        with torch.no_grad(), self.autocast():
            model(self.images(round_))

    def train(self, model: nn.Module, round_: int) -> None:
        with self.autocast():
            means = [x.mean(dtype=torch.float32) for x in model(self.images(round_))]
        torch.stack(means).sum().backward()
        if model not in _parameters:
            _parameters[model] = list(model.parameters())
        for parameter in _parameters[model]:
            parameter.grad = None


@lru_cache(maxsize=1)
def _images(case: Case, seed: int) -> Tensor:
    """Noise. A size that varies is 60% to 100% of the case's, in a detector's steps of 32."""
    sides, draw = case.sides(), random.Random(seed)
    if case.size_varies:
        sides = [max(int(side * draw.uniform(0.6, 1)) // 32, 1) * 32 for side in sides]
    return torch.randn(case.batch, case.channels, *sides, device=case.device)
