"""The backbone within a whole model."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from mmengine.registry import MODELS, DefaultScope
from torch import nn

from ...errors import require
from ...hosts import accelerate
from ..config.load import shipped_configs
from ..runs.opening import load_config
from . import contenders, memory
from .contenders import Spec
from .measure import INFERENCE, PEAKS, TRAINING, Entry, Result, time_rounds
from .workloads import Case


def run_detectors(case: Case, spec: Spec, names: Sequence[str], repeats: int) -> list[Result]:
    entries = [Entry(n, case, lambda n=n: Detector(contenders.build(n, spec))) for n in names]  # type: ignore[misc]
    step = partial(_detector_step, case)
    time_rounds(case, 'Mask R-CNN step', step, entries, repeats)
    for entry in entries if case.device.type == 'cuda' else ():
        entry.weigh(PEAKS[1], partial(memory.gpu_peak_bytes, entry.model, step, case.device))
    return [entry.result for entry in entries]


def run_mask2former(case: Case, spec: Spec, names: Sequence[str], repeats: int) -> list[Result]:
    """transformers' Mask2Former, as it is and accelerated."""

    def build(name: str) -> nn.Module:
        transformers = require('transformers', 'The Mask2Former benchmark')
        backbone = contenders.transformers_config(spec)
        torch.manual_seed(0)
        config = transformers.Mask2FormerConfig(backbone_config=backbone)
        model = transformers.Mask2FormerForUniversalSegmentation(config)
        return accelerate(model) if 'accelerated' in name else model

    entries = [Entry(name, case, partial(build, name)) for name in names]
    time_rounds(case, f'Mask2Former {INFERENCE}', case.infer, entries, repeats)
    time_rounds(case, f'Mask2Former {TRAINING}', partial(_mask2former_step, case), entries, repeats)
    return [entry.result for entry in entries]


def _mask2former_step(case: Case, model: Any, round_: int) -> None:
    """The means of its outputs stand in for the losses, which need labels."""
    with case.autocast():
        out = model(case.images(round_))
        loss = out.masks_queries_logits.float().mean() + out.class_queries_logits.float().mean()
    loss.backward()
    model.zero_grad()


def _detector_step(case: Case, model: Any, round_: int) -> None:
    """Losses, backward and AdamW."""
    torch.manual_seed(round_)  # the same proposals are sampled for every backbone
    with case.autocast():
        batch = model.detector.data_preprocessor(_labelled_images(case), True)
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
def _labelled_images(case: Case) -> dict[str, Any]:
    from mmdet.testing import demo_mm_inputs

    shapes, objects = [[3, case.height, case.width]] * case.batch, [7] * case.batch  # COCO's mean
    return demo_mm_inputs(case.batch, shapes, objects, with_mask=True)
