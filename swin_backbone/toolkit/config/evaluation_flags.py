"""The edits for the flags of `test`: `--out`, `--show`, `--show-dir` and `--tta`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...errors import UsageError
from ..request import EvaluationRequest
from .image_reader import scaling_of
from .lookup import (
    dicts_of_type,
    first_dataset,
    is_segmenter,
    leaf_datasets,
    mask_loaders,
    type_name,
)

_TTA_META_KEYS = 'img_id img_path ori_shape img_shape scale_factor flip flip_direction'.split()


def save_predictions(cfg: Config, out: Path) -> None:
    """Save them in `out`: a detector's as one pickle, a segmenter's as a folder of PNGs."""
    metrics = cfg.test_evaluator if isinstance(cfg.test_evaluator, list) else [cfg.test_evaluator]
    if is_segmenter(cfg):
        metrics[0]['output_dir'] = str(out)
    else:
        cfg.test_evaluator = [*metrics, dict(type='DumpDetResults', out_file_path=str(out))]


def draw_predictions(cfg: Config, request: EvaluationRequest, score_thr: float) -> None:
    """Turn on the toolbox's hook that shows or saves a picture of labels and prediction."""
    pipeline = first_dataset(cfg, 'test').get('pipeline', ())
    if any(scaling_of(transform) for transform in dicts_of_type(pipeline, 'ScaleBands')):
        flag = '--show-dir' if request.show_dir else '--show'
        raise UsageError(
            f'{flag}: mmdet and mmseg draw only on 8-bit grey or colour images, and this model '
            'takes others. Draw them with: swin-backbone infer'
        )
    kind = 'SegVisualizationHook' if is_segmenter(cfg) else 'DetVisualizationHook'
    hook = cfg.setdefault('default_hooks', {}).get('visualization') or dict(type=kind)
    hook.update(draw=True, show=request.show, wait_time=request.wait_time)
    if not is_segmenter(cfg):
        hook.setdefault('score_thr', score_thr)
        _load_labels(cfg)
        if request.show_dir:
            hook['test_out_dir'] = str(request.show_dir)
    elif request.show_dir:
        hook.setdefault('interval', 1)
        cfg.visualizer['save_dir'] = str(request.show_dir)
    cfg.default_hooks['visualization'] = hook


def use_test_time_augmentation(cfg: Config) -> None:
    """Use the config's `tta_model` and `tta_pipeline`; without them, a horizontal flip."""
    dataset = first_dataset(cfg, 'test')
    *transforms, pack = dataset['pipeline']
    wrapper: dict[str, Any]
    if is_segmenter(cfg):
        wrapper = dict(type='SegTTAModel')
        label_loaders = [one for one in transforms if one['type'] == 'LoadAnnotations']
    else:
        if (cfg.model.get('roi_head') or {}).get('mask_head') or 'panoptic_head' in cfg.model:
            raise UsageError('--tta: mmdet cannot merge the masks of an instance segmenter')
        test_cfg = cfg.model.get('test_cfg') or {}
        most = test_cfg.get('rcnn', test_cfg).get('max_per_img', 100)
        merging = dict(nms=dict(type='nms', iou_threshold=0.5), max_per_img=most)
        wrapper = dict(type='DetTTAModel', tta_cfg=merging)
        label_loaders = []
        pack = dict(pack, meta_keys=list(_TTA_META_KEYS))

    # A segmenter's labels are loaded after the flip, so that they stay as they are.
    flips = [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)]
    variants = [flips, *([loader] for loader in label_loaders), [pack]]
    flipping = [one for one in transforms if one not in label_loaders]
    flipping.append(dict(type='TestTimeAug', transforms=variants))
    dataset['pipeline'] = cfg.get('tta_pipeline') or flipping
    cfg.model = dict(cfg.get('tta_model') or wrapper, module=cfg.model)


def _load_labels(cfg: Config) -> None:
    """Load a detector's labels for the picture: last, so that they keep the image's own size."""
    loader = dict(type='LoadAnnotations', with_mask=bool(mask_loaders(cfg)))
    for dataset in leaf_datasets(cfg.test_dataloader.dataset):
        pipeline = dataset.get('pipeline') or []
        if pipeline and not any(type_name(one).endswith('Annotations') for one in pipeline):
            dataset['pipeline'] = [*pipeline[:-1], loader, pipeline[-1]]
