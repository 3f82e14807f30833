"""`--size`: one length for an image's longer side, in every pipeline of any config."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from mmengine.config import Config

from ...errors import UsageError
from ..config_tree import dicts_in, leaf_datasets

_RESIZES = ('Resize', 'RandomResize', 'RandomChoiceResize')
_OTHER_RESIZES = ('Resize', 'Rescale', 'Shortest', 'Mosaic', 'MixUp', 'MultiScale')  # within names


def set_size(cfg: Config, size: int) -> None:
    """Training keeps its augmentation: other scales, crops and padding change in proportion."""
    training = _pipelines(cfg, 'train')
    testing = [*_pipelines(cfg, 'val'), *_pipelines(cfg, 'test')]
    if tta := cfg.get('tta_pipeline'):
        _rescale([tta], size, like=testing)
    for pipeline in testing:
        _rescale([pipeline], size, like=[pipeline])
        _ensure_resize(pipeline, size, after=('LoadImage', 'ScaleBands'))

    factor = _rescale(training, size, like=training)
    for pipeline in training:
        _ensure_resize(pipeline, size, after=('Load', 'ScaleBands'))
    if factor != 1:
        _rescale_windows(cfg.model, factor)


def _pipelines(cfg: Config, split: str) -> list[list[Any]]:
    """The loader's, and the copy at the top of the config, which mmseg's `inference_model` uses."""
    loader = cfg.get(f'{split}_dataloader')
    parts = leaf_datasets(loader.dataset) if loader else []
    if loader and 'pipeline' in loader.dataset and loader.dataset not in parts:
        raise UsageError(
            f'--size cannot change the pipeline that {loader.dataset.get("type")} adds to '
            f'{split}_dataloader. Set its sizes with --cfg-options'
        )
    found = [part.get('pipeline') for part in parts] + [cfg.get(f'{split}_pipeline')]
    return list({id(pipeline): pipeline for pipeline in found if pipeline}.values())


def _kind(step: Any) -> str:
    return getattr(step.get('type'), '__name__', str(step.get('type'))).rpartition('.')[2]


def _resizes(pipelines: Any) -> Iterator[Any]:
    for step in dicts_in(pipelines):
        kind = _kind(step)
        if kind in _RESIZES and step.get('resize_type', 'Resize') == 'Resize':
            yield step
        elif any(word in kind for word in _OTHER_RESIZES):
            raise UsageError(
                f'--size cannot change the step {kind}. Set its size with --cfg-options'
            )


def _scales(step: Any) -> list[Any]:
    scale = step.get('scales') or step.get('scale')
    if not scale:
        return []
    if isinstance(scale, int):
        return [(scale, scale)]
    is_several = 'scales' in step or not isinstance(scale[0], int)
    return [(s, s) if isinstance(s, int) else s for s in scale] if is_several else [scale]


def _long_side(step: Any, scale: Any) -> float:
    """Of a 4:3 image after the step. A scale such as (1333, 800) only bounds the two sides."""
    return min(max(scale), min(scale) * 4 / 3) if step.get('keep_ratio') else max(scale)


def _rescale(pipelines: Any, size: int, like: Any) -> float:
    """The largest scale in `like` becomes `size`. Returns the factor for lengths in pixels."""
    usual = list(_resizes(like))
    sides = [_long_side(step, scale) for step in usual for scale in _scales(step)]
    factor = size / max(sides) if sides else 1
    usual_zoom = max((_zoom(step) for step in usual), default=1)
    for step in _resizes(pipelines):
        scales = [
            (round(_long_side(step, scale) * factor),) * 2
            if step.get('keep_ratio')
            else _times(scale, factor)
            for scale in _scales(step)
        ]
        if not scales:
            side = round(size * _zoom(step) / usual_zoom)
            del step['scale_factor']
            step.update(scale=(side, side), keep_ratio=True)
        elif 'scales' in step:
            step['scales'] = scales
        else:
            step['scale'] = scales if len(scales) > 1 else scales[0]
    for step in dicts_in(pipelines):
        if _kind(step) == 'RandomCrop' and 'relative' not in step.get('crop_type', ''):
            step['crop_size'] = _times(step['crop_size'], factor)
        elif _kind(step) == 'Pad' and step.get('size') and factor != 1:
            step['size'] = _times(step['size'], factor, multiple=32)
    return factor


def _zoom(step: Any) -> float:
    zoom = step.get('scale_factor') or 1
    return max(zoom) if isinstance(zoom, (list, tuple)) else zoom


def _ensure_resize(pipeline: list[Any], size: int, after: tuple[str, ...]) -> None:
    if not list(_resizes(pipeline)):
        loading = [i for i, step in enumerate(pipeline) if _kind(step).startswith(after)]
        resize = dict(type='Resize', scale=(size, size), keep_ratio=True)
        pipeline.insert(max(loading, default=0) + 1, resize)


def _rescale_windows(model: Any, factor: float) -> None:
    """What the model itself pads to or slides over follows the training crop."""
    for part in dicts_in(model.get('data_preprocessor')):
        if part.get('size'):
            is_detectors = _kind(part) == 'BatchFixedSizePad'
            part['size'] = _times(part['size'], factor, multiple=32 if is_detectors else 1)
    sliding = model.get('test_cfg') or {}
    if sliding.get('mode') == 'slide':
        sliding.update({key: _times(sliding[key], factor) for key in ('crop_size', 'stride')})


def _times(lengths: Any, factor: float, multiple: int = 1) -> Any:
    if isinstance(lengths, int):
        return multiple * math.ceil(max(round(lengths * factor), 1) / multiple)
    return tuple(_times(length, factor, multiple) for length in lengths)
