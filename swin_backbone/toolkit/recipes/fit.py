"""Writing a plan into one of the recipes of `configs/finetune/`."""

from __future__ import annotations

import math

from mmengine.config import Config
from mmengine.utils import digit_version
from torch import __version__ as torch_version

from ..config_tree import dicts_in
from .measure import Measures
from .plan import Device, Heads, Plan, anchors


def fit_model(cfg: Config, plan: Plan, data: Measures, device: Device, heads: Heads) -> None:
    model = cfg.model
    model.backbone.out_indices = tuple(range(plan.stages))
    model.backbone.drop_path_rate = 0.1 if device.is_gpu else 0.0  # it slows a short run's learning
    channels = [model.backbone.get('embed_dims', 96) * 2**stage for stage in range(plan.stages)]
    stride = 2 ** (plan.stages + 1)
    if 'decode_head' in model:
        model.data_preprocessor.size_divisor = stride
        model.decode_head.update(
            in_channels=channels, in_index=list(range(plan.stages)), channels=heads.width
        )
        return

    generator = anchors(plan, data.elongation)
    model.data_preprocessor.pad_size_divisor = stride
    model.neck.update(
        in_channels=channels, out_channels=heads.width, num_outs=len(generator['strides'])
    )
    model.rpn_head.update(in_channels=heads.width, feat_channels=heads.width)
    model.rpn_head.anchor_generator.update(generator)
    for part in dicts_in(model.roi_head):
        if 'featmap_strides' in part:
            strides = generator['strides'][: plan.stages]
            part.update(out_channels=heads.width, featmap_strides=strides)
    model.roi_head.bbox_head.update(in_channels=heads.width, fc_out_channels=heads.box_width)
    if mask_head := model.roi_head.get('mask_head'):
        mask_head.update(
            in_channels=heads.width, conv_out_channels=heads.width, num_convs=heads.mask_convs
        )

    detections = max(100 * math.ceil(1.5 * data.most_objects / 100), 100)
    proposals = max(3 * detections, 2 * heads.regions)
    model.train_cfg.rcnn.sampler.num = heads.regions
    model.train_cfg.rpn_proposal.update(nms_pre=3 * heads.regions, max_per_img=2 * heads.regions)
    model.test_cfg.rpn.update(nms_pre=2 * proposals, max_per_img=proposals)
    model.test_cfg.rcnn.max_per_img = detections


def fit_images(cfg: Config, plan: Plan, data: Measures) -> None:
    for step in dicts_in([cfg[key] for key in cfg if key.endswith(('_pipeline', '_dataloader'))]):
        if step.get('type') == 'RandomCrop':
            step['crop_size'] = (plan.crop, plan.crop)
            if 'allow_negative_crop' in step and plan.is_cropped:
                # Crops without objects teach little, but a user's empty images must be seen.
                step['allow_negative_crop'] = data.empty_images > 0
        elif step.get('type') in ('Resize', 'RandomResize') and plan.size:
            step['scale'] = (plan.size, plan.size)
        elif step.get('type') in ('Resize', 'RandomResize'):
            step.clear()
            step.update(type='Resize', scale_factor=2.0, keep_ratio=True)


def fit_schedule(cfg: Config, plan: Plan, steps: int, lr: float, device: Device) -> None:
    cfg.train_dataloader.batch_size = plan.batch
    for split in ('train', 'val', 'test'):  # a processor's cores are busy with the model
        cfg[f'{split}_dataloader'].num_workers = 4 if device.is_gpu else 0
    cfg.train_cfg.update(max_iters=steps, val_interval=math.ceil(steps / device.validations))
    cfg.default_hooks.checkpoint.interval = 1000 if device.is_gpu else 200
    warm_up = min(steps // 15, 500)
    cfg.param_scheduler[0].update(dict(end=warm_up) if warm_up > 1 else dict(start_factor=1.0))
    cfg.optim_wrapper.optimizer.lr = lr
    if not device.is_gpu and digit_version(torch_version) >= digit_version('2.4'):
        cfg.optim_wrapper.optimizer.fused = True
