"""Pictures and JSON of a trained model's predictions, through OpenMMLab's inferencers."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from PIL import Image
from rich.progress import track

from ..errors import UsageError, require
from ..files import replacing
from .config import require_toolbox
from .config_tree import is_segmenter
from .data.folders import image_size, some
from .runs.hooks import require_whole_model


def predict(
    cfg: Config,
    checkpoint: str,
    images: Sequence[Path],
    out: Path,
    *,
    device: str | None = None,
    threshold: float = 0.3,
    features: bool = False,
) -> None:
    """For each image, writes NAME.png and NAME.json, and on request NAME.features.png."""
    if twins := [stem for stem, n in Counter(image.stem for image in images).items() if n > 1]:
        raise UsageError(f'several images are named {some(twins)}, and their results would collide')
    for image in images:
        image_size(image)
        if image.parent.resolve() == out.resolve():
            raise UsageError(f'the output folder {out} holds {image}, which would be overwritten')

    inferencer = _inferencer(cfg, checkpoint, device)
    for image in track(images, 'Predicting'):
        ((inputs, batch),) = _batches(inferencer, str(image), is_segmenter(cfg))
        (sample,) = inferencer.forward(batch)
        if is_segmenter(cfg):
            picture, found = _segments(inferencer, inputs, sample, out / f'{image.stem}.mask.png')
        else:
            picture, found = _objects(inferencer, inputs, sample, threshold)
        _save(picture, out / f'{image.stem}.png')
        with replacing(out / f'{image.stem}.json') as partial:
            partial.write_text(json.dumps(dict(image=str(image), **found)))
        if features:
            panels = _feature_panels(inferencer, batch, picture.shape[:2])
            _save(panels, out / f'{image.stem}.features.png')


def _inferencer(cfg: Config, source: str, device: str | None) -> Any:
    require_toolbox(cfg)
    if is_segmenter(cfg):
        base = require('mmseg.apis', 'infer').MMSegInferencer
    else:
        base = require('mmdet.apis', 'infer').DetInferencer

    class Checked(base):  # type: ignore[misc, valid-type]
        def _load_weights_to_model(self, model: Any, checkpoint: dict, cfg: Config) -> None:
            require_whole_model(model, checkpoint, source)
            super()._load_weights_to_model(model, checkpoint, cfg)

    return Checked(cfg, source, device=device)


def _batches(inferencer: Any, image: str, segments: bool) -> list[tuple[list[str], Any]]:
    batches = list(inferencer.preprocess([image]))
    return [([image], batch) for batch in batches] if segments else batches


def _objects(
    inferencer: Any, inputs: list[str], sample: Any, threshold: float
) -> tuple[np.ndarray, dict[str, Any]]:
    (picture,) = inferencer.visualize(inputs, [sample], return_vis=True, pred_score_thr=threshold)
    sample.pop('pred_panoptic_seg', None)  # drawn, but the JSON lists instances
    found, classes = inferencer.pred2dict(sample), inferencer.model.dataset_meta['classes']
    objects = [
        dict(label=label, name=classes[label], score=score, box=found['bboxes'][i])
        | (dict(mask=found['masks'][i]) if 'masks' in found else {})
        for i, (label, score) in enumerate(zip(found.get('labels', ()), found.get('scores', ())))
        if score > threshold
    ]
    return picture, dict(objects=objects)


def _segments(
    inferencer: Any, inputs: list[str], sample: Any, mask_path: Path
) -> tuple[np.ndarray, dict[str, Any]]:
    (picture,) = inferencer.visualize(
        inputs, [sample], return_vis=True, opacity=0.5, with_labels=False
    )
    labels, classes = (
        sample.pred_sem_seg.data[0].cpu().numpy(),
        inferencer.model.dataset_meta['classes'],
    )
    _save(labels.astype(np.uint8 if len(classes) <= 256 else np.uint16), mask_path)
    segments = [
        dict(label=int(label), name=classes[label], pixels=int(pixels))
        for label, pixels in zip(*np.unique(labels, return_counts=True))
    ]
    return picture, dict(mask=mask_path.name, segments=segments)


@torch.no_grad()
def _feature_panels(inferencer: Any, batch: Any, size: tuple[int, int]) -> np.ndarray:
    """Each token's distance from its map's mean. A mean over channels is flat after a norm."""
    # A pass of its own, without padding: a segmenter that slides shows the backbone only crops.
    height, width = batch['inputs'][0].shape[1:]
    image = inferencer.model.data_preprocessor(batch, False)['inputs'][..., :height, :width]
    visualizer, panels = inferencer.visualizer, []
    for x in inferencer.model.backbone(image):
        x = x[0].float()
        contrast = (x - x.mean((1, 2), keepdim=True)).norm(dim=0, keepdim=True)
        heat = Image.fromarray(visualizer.draw_featmap(contrast, alpha=1.0).astype(np.uint8))
        panels.append(np.asarray(heat.resize(size[::-1], Image.Resampling.NEAREST)))
    return np.hstack(panels)


def _save(pixels: np.ndarray, path: Path) -> None:
    with replacing(path) as partial:
        Image.fromarray(pixels).save(partial)
