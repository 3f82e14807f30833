"""The edits for the flags of `test`: `--out`, `--show`, `--show-dir` and `--tta`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...errors import UsageError
from ..request import ScoreRequest
from .lookup import is_segmenter, leaf_datasets, steps_of, type_name

USUAL_SCORE_THR = 0.3  # mmdet's, for weights whose validation chose none


def save_predictions(cfg: Config, out: Path) -> None:
    """Save them in `out`: a detector's as one pickle, a segmenter's as a folder of PNGs."""
    metrics = cfg.test_evaluator if isinstance(cfg.test_evaluator, list) else [cfg.test_evaluator]
    if is_segmenter(cfg):
        metrics[0]['output_dir'] = str(out)
    elif out.suffix in ('.pkl', '.pickle'):
        cfg.test_evaluator = [*metrics, dict(type='DumpDetResults', out_file_path=str(out))]
    else:
        raise UsageError(f'--out must be a .pkl file for a detector, got {out}')


def draw_predictions(cfg: Config, request: ScoreRequest, score_thr: float) -> None:
    """Turn on the toolbox's hook that shows or saves a picture of labels and prediction."""
    steps = leaf_datasets(cfg.test_dataloader.dataset)[0].get('pipeline', ())
    if any(type_name(step) == 'ScaleBands' and 'low' in step for step in steps):
        raise UsageError(
            f'--show{"-dir" * bool(request.show_dir)}: mmdet and mmseg draw only on 8-bit grey or '
            'colour images, and this model takes others. Draw them with: swin-backbone infer'
        )
    kind = 'SegVisualizationHook' if is_segmenter(cfg) else 'DetVisualizationHook'
    hook = cfg.setdefault('default_hooks', {}).get('visualization') or dict(type=kind)
    hook.update(draw=True, show=request.show, wait_time=request.wait_time)
    if not is_segmenter(cfg):
        hook.setdefault('score_thr', score_thr)
        _load_labels(cfg)
    if request.show_dir and is_segmenter(cfg):
        hook.setdefault('interval', 1)
        cfg.visualizer['save_dir'] = str(request.show_dir)
    elif request.show_dir:
        hook['test_out_dir'] = str(request.show_dir)
    cfg.default_hooks['visualization'] = hook


def _load_labels(cfg: Config) -> None:
    """Load a detector's labels for the picture: last, so that they keep the image's own size."""
    has_masks = any(step.get('with_mask') for step in steps_of(cfg, 'LoadAnnotations'))
    for dataset in leaf_datasets(cfg.test_dataloader.dataset):
        steps = dataset.get('pipeline') or []
        if steps and not any(type_name(step).endswith('Annotations') for step in steps):
            loading = dict(type='LoadAnnotations', with_mask=has_masks)
            dataset['pipeline'] = [*steps[:-1], loading, steps[-1]]


def augment(cfg: Config) -> None:
    """Use the config's `tta_model` and `tta_pipeline`; without them, a horizontal flip."""
    dataset = leaf_datasets(cfg.test_dataloader.dataset)[0]
    *steps, pack = dataset['pipeline']
    wrapper: dict[str, Any] = dict(type='SegTTAModel')
    if not is_segmenter(cfg):
        merging = dict(nms=dict(type='nms', iou_threshold=0.5), max_per_img=100)
        wrapper = dict(type='DetTTAModel', tta_cfg=merging)
        keys = 'img_id img_path ori_shape img_shape scale_factor flip flip_direction'.split()
        pack = dict(pack, meta_keys=keys)
        if (cfg.model.get('roi_head') or {}).get('mask_head') or 'panoptic_head' in cfg.model:
            raise UsageError('--tta: mmdet cannot merge the masks of an instance segmenter')
    flips = [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)]
    labels = [step for step in steps if is_segmenter(cfg) and step['type'] == 'LoadAnnotations']
    flipping = dict(type='TestTimeAug', transforms=[flips, *([step] for step in labels), [pack]])
    default = [*(step for step in steps if step not in labels), flipping]
    dataset['pipeline'] = cfg.get('tta_pipeline') or default
    cfg.model = dict(cfg.get('tta_model') or wrapper, module=cfg.model)
