"""`--size`: one length for an image's longer side, in every pipeline of any config."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from mmengine.config import Config, ConfigDict

from ...errors import UsageError
from .lookup import dicts_in, leaf_datasets, type_name

_RESIZES = ('Resize', 'FixScaleResize', 'RandomResize', 'RandomChoiceResize')
_OTHER_RESIZES = ('Resize', 'Rescale', 'Shortest', 'MultiScale')  # within a step's name
_LOADERS = ('Load', 'ScaleBands')
_STRIDE = 32  # a detector's padded batch must be a multiple of it


def set_size(cfg: Config, size: int) -> None:
    """Set the length of the longer side. Other scales, crops and padding change in proportion."""
    training = training_pipelines(cfg)
    testing = _pipelines(cfg, 'val') + _pipelines(cfg, 'test')
    # Training's scales vary around the tested one, or else the nearest of them stands for it.
    tested, trained = max(_sides(testing), default=math.inf), _sides(training) or [size]
    usual = min(max(tested, min(trained)), max(trained))
    if tta := cfg.get('tta_pipeline'):
        _rescale(tta, size, size / max(_sides(testing) or _sides(tta) or [size]), _zoom(testing))
    for pipeline in testing:
        _rescale(pipeline, size, size / max(_sides(pipeline), default=size), _zoom(pipeline))
        if not any(_resizes(pipeline)):  # a segmenter's labels come later, and keep their size
            _add_resize(pipeline, size, after=('LoadImage', 'ScaleBands'))

    _rescale(training, size, size / usual, _zoom(training))
    _rescale_windows(cfg.model, size / usual)
    if not _sides(training):
        for pipeline in training:
            if any(type_name(step).startswith('LoadImage') for step in pipeline):
                _add_resize(pipeline, size, after=_LOADERS)


def set_crops(cfg: Config, crop: int, doubles: bool) -> None:
    """Give a recipe its crop. If it `doubles` every image, that replaces its resizing."""
    for step in dicts_in([_pipelines(cfg, split) for split in ('train', 'val', 'test')]):
        if type_name(step) == 'RandomCrop':
            step['crop_size'] = (crop, crop)
        elif doubles and type_name(step) in _RESIZES:
            step.clear()
            step.update(type='Resize', scale_factor=2.0, keep_ratio=True)


def training_pipelines(cfg: Config) -> list[list[Any]]:
    """Return the pipelines of the training data, and those that a hook switches to."""
    hooks = dicts_in(cfg.get('custom_hooks'))
    later = [hook['switch_pipeline'] for hook in hooks if 'switch_pipeline' in hook]
    return _pipelines(cfg, 'train') + later


def _pipelines(cfg: Config, split: str) -> list[list[Any]]:
    """Return a split's pipelines, with the copy at the top that mmseg's inferencer reads."""
    dataset = (cfg.get(f'{split}_dataloader') or {}).get('dataset')
    parts = [dataset, *leaf_datasets(dataset)] if dataset else []  # a wrapper may mix images
    found = [part.get('pipeline') for part in parts] + [cfg.get(f'{split}_pipeline')]
    return list({id(pipeline): pipeline for pipeline in found if pipeline}.values())


def _resizes(pipelines: Any) -> Iterator[Any]:
    for step in dicts_in(pipelines):
        if 'ResizeShortestEdge' in (type_name(step), step.get('resize_type')):
            _as_plain_resize(step)
        if type_name(step) in _RESIZES:
            yield step
        elif any(word in type_name(step) for word in _OTHER_RESIZES):
            raise UsageError(
                f'--size cannot change the step {type_name(step)}. Set its size with --cfg-options'
            )


def _as_plain_resize(step: Any) -> None:
    """Write a shorter side with a cap on the longer as the equal `Resize` with `keep_ratio`."""
    cap = step.pop('max_size', None) or math.inf
    if step.pop('resize_type', 'Resize') == 'Resize':
        step['type'] = 'Resize'
    if 'scales' in step:
        step['scales'] = [(cap, side) for side in step['scales']]
    elif isinstance(step['scale'], int):
        step['scale'] = (cap, step['scale'])
    step['keep_ratio'] = True


def _scales(step: Any) -> list[Any]:
    scale = step.get('scales') or step.get('scale')
    if not scale:
        return []
    is_several = 'scales' in step or isinstance(scale, (list, tuple)) and _is_pair(scale[0])
    return [one if _is_pair(one) else (one, one) for one in (scale if is_several else [scale])]


def _is_pair(scale: Any) -> bool:
    return isinstance(scale, (list, tuple))


def _sides(pipelines: Any) -> list[float]:
    """Return the longer sides that images are given, or those of the mosaics they are set in."""
    mosaics = [max(step['img_scale']) for step in dicts_in(pipelines) if step.get('img_scale')]
    return mosaics or [_long_side(step, x) for step in _resizes(pipelines) for x in _scales(step)]


def _long_side(step: Any, scale: Any) -> float:
    """Return the longer side of a 4:3 image after the step. (1333, 800) only bounds the sides."""
    return min(max(scale), min(scale) * 4 / 3) if step.get('keep_ratio') else max(scale)


def _rescale(pipelines: Any, size: int, factor: float, zoom: float) -> None:
    """Multiply lengths in pixels by `factor`. A `scale_factor` of `zoom` becomes `size`."""
    for step in _resizes(pipelines):
        scales = [
            (round(_long_side(step, scale) * factor),) * 2
            if step.get('keep_ratio')
            else _times(scale, factor)
            for scale in _scales(step)
        ]
        if not scales:
            side = round(size * _zoom([step]) / zoom)
            del step['scale_factor']
            step.update(scale=(side, side), keep_ratio=True)
        elif 'scales' in step:
            step['scales'] = scales
        else:
            step['scale'] = scales if len(scales) > 1 else scales[0]
    for step in dicts_in(pipelines):
        if 'relative' not in step.get('crop_type', ''):
            for key in step.keys() & {'crop_size', 'img_scale', 'border'}:
                step[key] = step[key] and _times(step[key], factor)
        if type_name(step) == 'Pad' and step.get('size') and factor != 1:
            step['size'] = _times(step['size'], factor, _STRIDE)


def _zoom(pipelines: Any) -> float:
    zooms: list[Any] = [step.get('scale_factor') or 1 for step in _resizes(pipelines)]
    return max((max(zoom) if _is_pair(zoom) else zoom for zoom in zooms), default=1)


def _add_resize(pipeline: list[Any], size: int, after: tuple[str, ...]) -> None:
    loading = [i for i, step in enumerate(pipeline) if type_name(step).startswith(after)]
    resize = ConfigDict(type='Resize', scale=(size, size), keep_ratio=True)
    pipeline.insert(max(loading, default=0) + 1, resize)


def _rescale_windows(model: Any, factor: float) -> None:
    """Make what the model itself pads to, or slides over, follow the training crop."""
    for part in dicts_in(model.get('data_preprocessor')):
        for key in part.keys() & {'size', 'random_size_range'}:
            multiple = _STRIDE if type_name(part).startswith('Batch') else 1
            part[key] = part[key] and _times(part[key], factor, multiple)
    sliding = model.get('test_cfg') or {}
    if sliding.get('mode') == 'slide':
        sliding.update({key: _times(sliding[key], factor) for key in ('crop_size', 'stride')})


def _times(lengths: Any, factor: float, multiple: int = 1) -> Any:
    if _is_pair(lengths):
        return tuple(_times(length, factor, multiple) for length in lengths)
    return multiple * math.ceil(round(lengths * factor) / multiple)
