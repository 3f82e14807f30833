"""Timing whole models: mmdet's on stock's Swin and on ours, others around `accelerate`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmengine.registry import MODELS, DefaultScope
from torch import nn

from ...errors import require
from ...hosts import accelerate
from ..config.load import shipped_configs
from ..runs.opening import load_config
from ..terminal import quiet_terminal
from . import contenders
from .measure import INFERENCE, TRAINING, Contest
from .workloads import Case

# By mode: the model's name, and its shipped config.
MMDET_MODELS = {
    'detector': ('Mask R-CNN', 'mask-rcnn_swin-t_1x_coco.py'),
    'dino': ('DINO', 'dino_swin-t_12e_coco.py'),
    'mmdet-mask2former': ('Mask2Former', 'mask2former_swin-t_50e_coco.py'),
}
TRANSFORMERS_MODELS = {'mask2former': 'Mask2Former', 'grounding-dino': 'Grounding DINO'}
_PROMPT = [101, 1037, 4937, 1012, 1037, 6556, 2491, 1012, 102]  # "a cat. a remote control."


def run_mmdet(mode: str, case: Case, names: Sequence[str], repeats: int) -> Contest:
    """Time a shipped model around each backbone: its predictions, and its gradients."""
    testing = require('mmdet.testing', 'This benchmark')
    title, config = MMDET_MODELS[mode]
    shapes, objects = [[3, case.height, case.width]] * case.batch, [7] * case.batch  # COCO's mean
    labelled = testing.demo_mm_inputs(case.batch, shapes, objects, with_mask=mode != 'dino')

    def predict(model: Any, round_: int) -> None:
        with torch.no_grad(), case.autocast():
            model.test_step(copy.deepcopy(labelled))

    def step(model: Any, round_: int) -> None:
        torch.manual_seed(round_)  # the same proposals are sampled for every backbone
        with case.autocast():
            losses = model(**model.data_preprocessor(copy.deepcopy(labelled), True), mode='loss')
        model.parse_losses(losses)[0].backward()
        model.zero_grad()

    contest = Contest(case, names, partial(mmdet_model, config))
    contest.time(f'{title} {INFERENCE}', predict, repeats)
    contest.time(f'{title} {TRAINING}', step, repeats)
    contest.weigh_tensors(step)
    return contest


def run_transformers(mode: str, case: Case, names: Sequence[str], repeats: int) -> Contest:
    """Time a model of transformers, as it is and accelerated."""
    inputs, outputs = {}, ('masks_queries_logits', 'class_queries_logits')
    if mode == 'grounding-dino':
        inputs['input_ids'] = torch.tensor([_PROMPT] * case.batch, device=case.device)
        outputs = ('pred_boxes', 'last_hidden_state')

    def predict(model: nn.Module, round_: int) -> None:
        with torch.no_grad(), case.autocast():
            model(case.images(round_), **inputs)

    def step(model: nn.Module, round_: int) -> None:
        with case.autocast():
            out = model(case.images(round_), **inputs)
        # The means of its outputs stand in for the losses, which need labels.
        torch.stack([getattr(out, name).float().mean() for name in outputs]).sum().backward()
        model.zero_grad()

    contest = Contest(case, names, partial(transformers_model, mode))
    contest.time(f'{TRANSFORMERS_MODELS[mode]} {INFERENCE}', predict, repeats)
    contest.time(f'{TRANSFORMERS_MODELS[mode]} {TRAINING}', step, repeats)
    return contest


@quiet_terminal()  # mmengine logs three lines for every parameter that it initialises
def mmdet_model(config: str, name: str, case: Case) -> nn.Module:
    """The model of a shipped config, around this contender's backbone.

    Stock's gets torchvision's RoIAlign, the fastest that it could have without us.
    """
    cfg = load_config(str(shipped_configs() / 'mmdet' / config)).model
    kind = 'swin_backbone.SwinBackbone' if name == 'ours' else 'SwinTransformer'
    arguments = case.swin._asdict()
    if name != 'ours' and arguments.pop('version') == 2:
        raise NotImplementedError('it has no SwinV2')
    stages = cfg.backbone.out_indices
    cfg.backbone = dict(arguments, type=kind, out_indices=stages)
    widths = [case.swin.embed_dims * 2**stage for stage in stages]
    (cfg.get('neck') or cfg.panoptic_head).in_channels = widths
    cfg.data_preprocessor.pop('batch_augments', None)  # which would pad to 1024 px in training
    for name_of_part in ('bbox_roi_extractor', 'mask_roi_extractor') if 'roi_head' in cfg else ():
        cfg.roi_head[name_of_part].roi_layer.use_torchvision = name != 'ours'
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope('mmdet'):
        model = MODELS.build(cfg)
    model.init_weights()
    _scatter_samples(model)
    return accelerate(model) if name == 'ours' else model


def transformers_model(mode: str, name: str, case: Case) -> nn.Module:
    transformers = require('transformers', 'This benchmark')
    backbone = contenders.transformers_config(case.swin)
    torch.manual_seed(0)
    if mode == 'grounding-dino':
        backbone.out_indices = [2, 3, 4]
        config = transformers.GroundingDinoConfig(backbone_config=backbone)
        model = transformers.GroundingDinoForObjectDetection(config)
    else:
        config = transformers.Mask2FormerConfig(backbone_config=backbone)
        model = transformers.Mask2FormerForUniversalSegmentation(config)
    _scatter_samples(model)
    return accelerate(model) if 'accelerated' in name else model


def _scatter_samples(model: nn.Module) -> None:
    """Move each sample of deformable attention by about a pixel. New ones lie on a neat grid."""
    for name, weight in model.named_parameters():
        if name.endswith(('sampling_offsets.weight', 'attention_weights.weight')):
            nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
