"""Timing the backbone within a whole model."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.registry import MODELS, DefaultScope
from torch import nn

from ...errors import require
from ...hosts import accelerate
from ..config.load import shipped_configs
from ..engine.terminal import quiet_terminal
from ..runs.opening import load_config
from . import contenders
from .measure import INFERENCE, TRAINING, Contest
from .workloads import Case


def run_detectors(case: Case, names: Sequence[str], repeats: int) -> Contest:
    """Time the shipped Mask R-CNN around each backbone: its predictions, and its gradients."""
    testing = require('mmdet.testing', 'The detector benchmark')
    shapes, objects = [[3, case.height, case.width]] * case.batch, [7] * case.batch  # COCO's mean
    labelled = testing.demo_mm_inputs(case.batch, shapes, objects, with_mask=True)

    def predict(model: Any, round_: int) -> None:
        with torch.no_grad(), case.autocast():
            model.test_step(copy.deepcopy(labelled))

    def step(model: Any, round_: int) -> None:
        torch.manual_seed(round_)  # the same proposals are sampled for every backbone
        with case.autocast():
            losses = model(**model.data_preprocessor(labelled, True), mode='loss')
        model.parse_losses(losses)[0].backward()
        model.zero_grad()

    contest = Contest(case, names, _mask_rcnn)
    contest.time(f'Mask R-CNN {INFERENCE}', predict, repeats)
    contest.time(f'Mask R-CNN {TRAINING}', step, repeats)
    contest.weigh_on_gpu(step)
    return contest


def run_mask2former(case: Case, names: Sequence[str], repeats: int) -> Contest:
    """Time transformers' Mask2Former, as it is and accelerated."""

    def step(model: nn.Module, round_: int) -> None:
        with case.autocast():
            out = model(case.images(round_))
        # The means of its outputs stand in for the losses, which need labels.
        loss = out.masks_queries_logits.float().mean() + out.class_queries_logits.float().mean()
        loss.backward()
        model.zero_grad()

    contest = Contest(case, names, _mask2former)
    contest.time(f'Mask2Former {INFERENCE}', case.infer, repeats)
    contest.time(f'Mask2Former {TRAINING}', step, repeats)
    return contest


@quiet_terminal()  # mmengine logs three lines for every parameter that it initialises
def _mask_rcnn(name: str, case: Case) -> nn.Module:
    """The model of the shipped 1x config, around this contender's backbone.

    Stock's gets torchvision's RoIAlign, the fastest that it could have without us.
    """
    backbone = contenders.build(name, case)
    cfg = load_config(str(shipped_configs() / 'mmdet/mask-rcnn_swin-t_1x_coco.py')).model
    cfg.neck.in_channels = backbone.num_features
    for extractor in (cfg.roi_head.bbox_roi_extractor, cfg.roi_head.mask_roi_extractor):
        extractor.roi_layer.use_torchvision = name != 'ours'
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope('mmdet'):
        model = MODELS.build(cfg)
    model.backbone = backbone
    model.init_weights()
    return model


def _mask2former(name: str, case: Case) -> nn.Module:
    transformers = require('transformers', 'The Mask2Former benchmark')
    backbone = contenders.transformers_config(case.swin)
    torch.manual_seed(0)
    config = transformers.Mask2FormerConfig(backbone_config=backbone)
    model = transformers.Mask2FormerForUniversalSegmentation(config)
    return accelerate(model) if 'accelerated' in name else model
