"""`--size`: one length for an image's longer side, in every pipeline of a config."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from mmengine.config import Config, ConfigDict

from ...errors import UsageError
from .lookup import dicts_in, pipelines_of, training_pipelines, type_name

RESIZES = ('Resize', 'FixScaleResize', 'RandomResize', 'RandomChoiceResize')
_WORDS_OF_OTHER_RESIZES = ('Resize', 'Rescale', 'Shortest', 'MultiScale')
_STRIDE = 32  # a detector's padded batch must be a multiple of it


def set_size(cfg: Config, size: int) -> None:
    """Set the length of the longer side. Other scales, crops and padding change in proportion."""
    training = training_pipelines(cfg)
    testing = pipelines_of(cfg, 'val') + pipelines_of(cfg, 'test')
    # Training's scales vary around the tested one, or else the nearest of them stands for it.
    tested_side = max(long_sides(testing), default=math.inf)
    trained_sides = long_sides(training) or [size]
    training_factor = size / min(max(tested_side, min(trained_sides)), max(trained_sides))

    tta = cfg.get('tta_pipeline')
    if tta:
        side = max(long_sides(testing) or long_sides(tta) or [size])
        _rescale(tta, size, size / side, _scale_factor(testing))
    for pipeline in testing:
        side = max(long_sides(pipeline), default=size)
        _rescale(pipeline, size, size / side, _scale_factor(pipeline))
        if not any(_resizes(pipeline)):
            # A segmenter's labels are loaded after this, and so keep their size.
            _insert_resize(pipeline, size, after=('LoadImage', 'ScaleBands'))

    _rescale(training, size, training_factor, _scale_factor(training))
    _rescale_model(cfg.model, training_factor)
    if not long_sides(training):
        for pipeline in training:
            if any(type_name(transform).startswith('LoadImage') for transform in pipeline):
                _insert_resize(pipeline, size, after=('Load', 'ScaleBands'))


def only_resize(transforms: Any) -> dict[str, Any]:
    """Return the transform that resizes, if just one does and it keeps the ratio, or else {}."""
    resizes = [transform for transform in transforms if 'Resize' in type_name(transform)]
    return resizes[0] if len(resizes) == 1 and resizes[0].get('keep_ratio') else {}


def _resizes(pipelines: Any) -> Iterator[Any]:
    """Yield the transforms that resize, each as one of `RESIZES`. Refuses any other kind."""
    for transform in dicts_in(pipelines):
        if 'ResizeShortestEdge' in (type_name(transform), transform.get('resize_type')):
            _make_plain_resize(transform)
        name = type_name(transform)
        if name in RESIZES:
            yield transform
        elif any(word in name for word in _WORDS_OF_OTHER_RESIZES):
            raise UsageError(
                f'--size cannot change the transform {name}. Set its size with --cfg-options'
            )


def _make_plain_resize(resize: Any) -> None:
    """Write a shorter side with a cap on the longer as the equal `Resize` with `keep_ratio`."""
    cap = resize.pop('max_size', None) or math.inf
    if resize.pop('resize_type', 'Resize') == 'Resize':
        resize['type'] = 'Resize'
    if 'scales' in resize:
        resize['scales'] = [(cap, side) for side in resize['scales']]
    elif isinstance(resize['scale'], int):
        resize['scale'] = (cap, resize['scale'])
    resize['keep_ratio'] = True


def _scales(resize: Any) -> list[Any]:
    """Return each of a transform's scales as a pair of sides."""
    scales = resize.get('scales') or resize.get('scale')
    if not scales:
        return []
    is_several = 'scales' in resize or (_is_sequence(scales) and _is_sequence(scales[0]))
    if not is_several:
        scales = [scales]
    return [scale if _is_sequence(scale) else (scale, scale) for scale in scales]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple))


def long_sides(pipelines: Any) -> list[float]:
    """Return the longer sides that images are given, or those of the mosaics they are set in."""
    mosaics = [max(one['img_scale']) for one in dicts_in(pipelines) if one.get('img_scale')]
    if mosaics:
        return mosaics
    return [
        _long_side(resize, scale) for resize in _resizes(pipelines) for scale in _scales(resize)
    ]


def _long_side(resize: Any, scale: Any) -> float:
    """Return the longer side of a 4:3 image after resizing. (1333, 800) only bounds the sides."""
    return min(max(scale), min(scale) * 4 / 3) if resize.get('keep_ratio') else max(scale)


def _scale_factor(pipelines: Any) -> float:
    """Return the largest `scale_factor` of the transforms that resize. One without counts as 1."""
    factors: list[Any] = [resize.get('scale_factor') or 1 for resize in _resizes(pipelines)]
    return max((max(one) if _is_sequence(one) else one for one in factors), default=1)


def _rescale(pipelines: Any, size: int, factor: float, full_scale_factor: float) -> None:
    """Multiply lengths in pixels by `factor`. A `scale_factor` of the full one gives `size`."""
    for resize in _resizes(pipelines):
        scales = [_rescaled(resize, scale, factor) for scale in _scales(resize)]
        if not scales:
            side = round(size * _scale_factor([resize]) / full_scale_factor)
            del resize['scale_factor']
            resize.update(scale=(side, side), keep_ratio=True)
        elif 'scales' in resize:
            resize['scales'] = scales
        else:
            resize['scale'] = scales if len(scales) > 1 else scales[0]
    for transform in dicts_in(pipelines):
        if 'relative' not in transform.get('crop_type', ''):
            for key in ('crop_size', 'img_scale', 'border'):
                if transform.get(key):
                    transform[key] = _multiplied(transform[key], factor)
        if type_name(transform) == 'Pad' and transform.get('size') and factor != 1:
            transform['size'] = _multiplied(transform['size'], factor, _STRIDE)


def _rescaled(resize: Any, scale: Any, factor: float) -> tuple[int, ...]:
    if not resize.get('keep_ratio'):
        return _multiplied(scale, factor)
    side = round(_long_side(resize, scale) * factor)
    return side, side


def _insert_resize(pipeline: list[Any], size: int, after: tuple[str, ...]) -> None:
    """Insert a `Resize` after the last transform whose name starts with one of `after`."""
    places = [i for i, transform in enumerate(pipeline) if type_name(transform).startswith(after)]
    resize = ConfigDict(type='Resize', scale=(size, size), keep_ratio=True)
    pipeline.insert(max(places, default=0) + 1, resize)


def _rescale_model(model: Any, factor: float) -> None:
    """Make what the model itself pads to, or slides over, follow the training crop."""
    for part in dicts_in(model.get('data_preprocessor')):
        multiple = _STRIDE if type_name(part).startswith('Batch') else 1
        for key in ('size', 'random_size_range'):
            if part.get(key):
                part[key] = _multiplied(part[key], factor, multiple)
    test_cfg = model.get('test_cfg') or {}
    if test_cfg.get('mode') == 'slide':
        for key in ('crop_size', 'stride'):
            test_cfg[key] = _multiplied(test_cfg[key], factor)


def _multiplied(lengths: Any, factor: float, multiple: int = 1) -> Any:
    """Return one length, or a tuple of several, times `factor` and rounded up to a `multiple`."""
    if _is_sequence(lengths):
        return tuple(_multiplied(length, factor, multiple) for length in lengths)
    return multiple * math.ceil(round(lengths * factor) / multiple)
