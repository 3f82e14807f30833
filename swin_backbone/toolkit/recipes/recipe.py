"""`train --data FOLDER` without a config: which recipe, fitted how, and the lines that say so."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ... import log
from ..config import shipped_configs
from ..data.masks import sample_maps
from .fit import fit_images, fit_model, fit_schedule
from .flags import Amendment, Flags
from .measure import Measures, measure_boxes, measure_regions
from .plan import NARROW, WIDE, Device, Plan, make_plan, this_device
from .schedule import warm_up_end, warn_of_long_warm_up
from .weights import Weights, match_backbone, set_weights

RECIPES = dict(boxes='faster-rcnn', instances='mask-rcnn', semantic='upernet')
_MODELS = dict(
    boxes='Faster R-CNN, for boxes',
    instances="Mask R-CNN, for each object's outline",
    semantic="UPerNet, for each pixel's class",
)
# The plan is made before the processes meet, so each launcher's variable gives their number.
_PROCESSES = dict(pytorch='WORLD_SIZE', slurm='SLURM_NTASKS', mpi='OMPI_COMM_WORLD_SIZE')
_MEASURED_MASKS = 64
_LEAST_VISIBLE = 8  # pixels: two tokens of the first stage


def recipe_file(task: str) -> Path:
    return shipped_configs() / 'finetune' / f'{RECIPES[task]}.py'


def fit_recipe(
    cfg: Config, data: Any, flags: Flags, options: dict[str, Any], device: Device | None = None
) -> Amendment:
    """Fit `cfg` to `data`, from `read_data`. `flags` and `options` win over the plan."""
    device, measures = device or this_device(), _measure(data)
    batch = flags.batch or options.get('train_dataloader.batch_size')
    processes = int(os.environ.get(_PROCESSES.get(cfg.get('launcher'), ''), 1))
    plan = make_plan(data.task, measures, device, flags.size, batch, processes)
    per_epoch = math.ceil(measures.images / (plan.batch * processes))
    steps = options.get('train_cfg.max_iters') or (flags.epochs or 0) * per_epoch or plan.steps

    heads, start = device.heads, None
    if flags.weights:
        weights = Weights.read(flags.weights)
        match_backbone(cfg, weights, options)
        start = set_weights(cfg, weights)
        width = weights.head_width(cfg)  # a trained model's heads load only at their width
        heads = next((known for known in (NARROW, WIDE) if known.width == width), heads)
    fit_model(cfg, plan, measures, device, heads)
    fit_images(cfg, plan, measures)
    fit_schedule(cfg, plan, steps, flags.lr or device.lr, device)
    cfg.merge_from_dict(options)

    def announce(cfg: Config) -> None:
        others = ' and '.join(f'--task {task}' for task in data.other_tasks)
        lines = dict(
            Model=_MODELS[data.task] + (f' (the labels also allow {others})' if others else ''),
            Weights=start or _start(cfg),
            Images=_images(plan),
            **_model(cfg),
            Schedule=_schedule(cfg, per_epoch),
        )
        table = ''.join(f'\n  {name + ":":12}{text}' for name, text in lines.items())
        log.info(f'Chosen for this data, on a {"GPU" if device.is_gpu else "CPU"}:{table}')
        warn_of_long_warm_up(cfg)
        if plan.small < _LEAST_VISIBLE and plan.size:
            log.warning(
                f'At this size the small objects are {plan.small:.0f} px across, and may be '
                'missed. Give a larger --size, or cut the images into tiles'
            )

    return announce


def _start(cfg: Config) -> str:
    initial = cfg.model.backbone.get('init_cfg') or {}
    return cfg.get('load_from') or initial.get('checkpoint') or 'random'


def _measure(data: Any) -> Measures:
    if data.task == 'semantic':
        return measure_regions(data.image_sizes, sample_maps(data, _MEASURED_MASKS))
    return measure_boxes(data.image_sizes, data.object_sizes, data.object_images, data.most_objects)


def _images(plan: Plan) -> str:
    size = f'{plan.size} px on the longer side' if plan.size else 'doubled, as objects are small'
    return size + (f'; trained on crops of {plan.crop} px' if plan.is_cropped else '')


def _model(cfg: Config) -> dict[str, str]:
    model = cfg.model
    width = model.decode_head.channels if 'decode_head' in model else model.neck.out_channels
    lines = dict(Layers=f'{len(model.backbone.out_indices)} stages of Swin; heads {width} wide')
    if 'rpn_head' in model:
        anchors = model.rpn_head.anchor_generator
        sizes = [scale * stride for scale in anchors.scales for stride in anchors.strides]
        lines['Anchors'] = (
            f'{min(sizes):.0f} to {max(sizes):.0f} px, '
            f'up to {max(anchors.ratios):g} times as long as wide'
        )
        lines['Detections'] = f'at most {model.test_cfg.rcnn.max_per_img} in an image'
    return lines


def _schedule(cfg: Config, per_epoch: int) -> str:
    steps = cfg.train_cfg.max_iters
    return (
        f'{steps} steps of {cfg.train_dataloader.batch_size} images '
        f'({steps / per_epoch:.1f} epochs), {warm_up_end(cfg)} of them warm-up; '
        f'learning rate {cfg.optim_wrapper.optimizer.lr:g}'
    )
