"""What is timed. A workload maps a model and the number of a round to one piece of work."""

from __future__ import annotations

import logging
import random
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from mmengine.registry import MODELS, DefaultScope
from torch import Tensor, nn

from ...errors import require
from ..config import load_config, shipped_configs

Workload = Callable[[Any, int], None]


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

    def images(self, round_: int) -> Tensor:
        return _images(self, round_ if self.size_varies else None)

    def autocast(self) -> Any:
        is_exact = self.dtype == torch.float32
        return nullcontext() if is_exact else torch.autocast(self.device.type, self.dtype)

    def infer(self, model: nn.Module, round_: int) -> None:
        with torch.no_grad(), self.autocast():
            model(self.images(round_))

    def train(self, model: nn.Module, round_: int) -> None:
        with self.autocast():
            loss = torch.stack(
                [x.mean(dtype=torch.float32) for x in model(self.images(round_))]
            ).sum()
        loss.backward()
        model.zero_grad()

    def detect(self, model: Any, round_: int) -> None:
        """A training step of a `Detector`: losses, backward and AdamW."""
        torch.manual_seed(round_)  # the same proposals are sampled for every backbone
        with self.autocast():
            batch = model.detector.data_preprocessor(_labelled_images(self), True)
            loss, _ = model.detector.parse_losses(model.detector(**batch, mode='loss'))
        loss.backward()
        model.optimizer.step()
        model.optimizer.zero_grad()


class Detector(nn.Module):
    """Mask R-CNN as in the shipped 1x config, around a given backbone."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        require('mmdet.models', 'The detector benchmark')
        cfg = load_config(str(shipped_configs() / 'mmdet/mask-rcnn_swin-t_1x_coco.py')).model
        cfg.neck.in_channels = backbone.num_features
        torch.manual_seed(0)
        with DefaultScope.overwrite_default_scope('mmdet'):
            self.detector = MODELS.build(cfg)
        self.detector.backbone = backbone
        logging.disable(logging.WARNING)  # mmengine logs three lines for every parameter
        try:
            self.detector.init_weights()
        finally:
            logging.disable(logging.NOTSET)
        self.optimizer = torch.optim.AdamW(self.detector.parameters(), lr=1e-6)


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


@lru_cache(maxsize=1)
def _labelled_images(case: Case) -> dict[str, Any]:
    from mmdet.testing import demo_mm_inputs

    shapes, objects = [[3, case.height, case.width]] * case.batch, [7] * case.batch  # COCO's mean
    return demo_mm_inputs(case.batch, shapes, objects, with_mask=True)
