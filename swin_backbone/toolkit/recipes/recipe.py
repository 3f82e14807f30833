"""Writing the chosen settings into one of the recipes of `configs/finetune/`."""

from __future__ import annotations

from mmengine.config import Config, ConfigDict

from ..config.flips import is_flipped, set_flips
from ..config.lookup import dicts_in, steps_of
from ..config.schedule import set_steps
from ..config.size import set_crops
from ..request import TrainRequest
from .settings import NARROW, WIDE, Heads, Settings


def apply_settings(cfg: Config, settings: Settings, trained_width: int | None) -> None:
    """Set all that no flag does. A trained model's heads load only at their `trained_width`."""
    model, budget, stages = cfg.model, settings.budget, settings.stages
    heads = next((known for known in (NARROW, WIDE) if known.width == trained_width), budget.heads)
    model.backbone.out_indices = tuple(range(stages))
    model.backbone.drop_path_rate = 0.1 if budget.is_gpu else 0.0  # it slows a short run's learning
    channels = [model.backbone.get('embed_dims', 96) * 2**stage for stage in range(stages)]
    if 'decode_head' in model:
        model.data_preprocessor.size_divisor = 2 ** (stages + 1)
        model.decode_head.update(
            in_channels=channels, in_index=list(range(stages)), channels=heads.width
        )
    else:
        model.data_preprocessor.pad_size_divisor = 2 ** (stages + 1)
        _set_detector(model, channels, heads, settings.anchors)
        if settings.is_slender:  # a thin object between two rows of anchors overlaps little
            model.train_cfg.rpn.assigner.min_pos_iou = 0.01

    set_crops(cfg, settings.crop, doubles=settings.size is None)
    for step in steps_of(cfg, 'RandomCrop'):
        if 'allow_negative_crop' in step:
            step.allow_negative_crop = settings.keeps_empty_crops
    for step in steps_of(cfg, 'FilterAnnotations'):
        if settings.thin < 2 * max(step.min_gt_bbox_wh):  # objects would pass for a crop's slivers
            step.min_gt_bbox_wh = (0, 0)
    set_steps(cfg, settings.steps, budget.validations)
    cfg.default_hooks.checkpoint.interval = 1000 if budget.is_gpu else 200
    for split in ('train', 'val', 'test'):  # a processor's cores are busy with the model
        cfg[f'{split}_dataloader'].num_workers = 4 if budget.is_gpu else 0
        if budget.is_gpu:
            cfg[f'{split}_dataloader'].pin_memory = True


def keep_choices(cfg: Config, begun: Config, request: TrainRequest, validations: int) -> None:
    """Go on with the model, pipelines and length that a run was `begun` with, unless flags differ.

    Another release, or another kind of device, would choose others for the same command.
    """
    begun.model.backbone.init_cfg = cfg.model.backbone.get('init_cfg')
    cfg.model = begun.model
    for key in (
        ('train_dataloader', 'val_dataloader', 'test_dataloader') if not request.size else ()
    ):
        cfg[key].dataset.pipeline = begun[key].dataset.pipeline
    if request.size and request.flip is None:
        set_flips(cfg, is_flipped(begun.train_dataloader))
    if not (request.epochs or request.batch or 'train_cfg.max_iters' in request.cfg_options):
        set_steps(cfg, begun.train_cfg.max_iters, validations)


def _set_detector(
    model: ConfigDict, channels: list[int], heads: Heads, anchors: dict[str, list[float]]
) -> None:
    strides = anchors['strides']
    model.neck.update(in_channels=channels, out_channels=heads.width, num_outs=len(strides))
    model.rpn_head.update(in_channels=heads.width, feat_channels=heads.width)
    model.rpn_head.anchor_generator.update(anchors)
    for part in dicts_in(model.roi_head):
        if 'featmap_strides' in part:
            part.update(out_channels=heads.width, featmap_strides=strides[: len(channels)])
    model.roi_head.bbox_head.update(in_channels=heads.width, fc_out_channels=heads.box_width)
    if mask_head := model.roi_head.get('mask_head'):
        mask_head.update(
            in_channels=heads.width, conv_out_channels=heads.width, num_convs=heads.mask_convs
        )
    model.train_cfg.rcnn.sampler.num = heads.regions
    model.train_cfg.rpn_proposal.update(nms_pre=3 * heads.regions, max_per_img=2 * heads.regions)
