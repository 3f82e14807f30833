"""Editing a config's pipelines for images that are deeper than 8 bits, or not of three bands."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mmengine.config import Config, ConfigDict

from ... import log
from ...errors import UsageError
from ..data.registry import SCOPE
from ..data.scaling import Scaling
from .image_reader import is_default_loader, scaling_of
from .lookup import dataloaders_of, dicts_in, dicts_of_type, type_name

_ONLY_FOR_8_BITS = (  # these round, clip, or convert to a colour space
    'PhotoMetricDistortion YOLOXHSVRandomAug CLAHE AdjustGamma RGB2Gray RandomGrayscale Color '
    'Brightness Contrast Sharpness Solarize SolarizeAdd Posterize Equalize AutoContrast Invert'
).split()
_ONLY_FOR_3_BANDS = 'Mosaic CachedMosaic RandomMosaic MixUp CachedMixUp'.split()


def configured_scaling(cfg: Config) -> Scaling | None:
    """Return the range that the config's `ScaleBands` has, if it has one."""
    scalings = map(scaling_of, dicts_of_type(dataloaders_of(cfg), 'ScaleBands'))
    return next(filter(None, scalings), None)


def use_our_loader(cfg: Config) -> None:
    """Put our loader in place of the default one, in every pipeline, without any scaling."""
    _replace_loading(cfg, [])


def use_scaling(cfg: Config, scaling: Scaling | None) -> None:
    """Load with our loader, and then scale by this range; with None, each image by its depth."""
    bounds = dict(low=scaling.low, high=scaling.high) if scaling else {}
    _replace_loading(cfg, [dict(type='ScaleBands', _scope_=SCOPE, **bounds)])


def drop_8_bit_transforms(cfg: Config) -> None:
    """Take out the colour augmentations that would ruin scaled images, and name them."""
    dropped = set()
    for pipeline in _possible_pipelines(cfg):
        names = {type_name(transform) for transform in pipeline}.intersection(_ONLY_FOR_8_BITS)
        if names:
            pipeline[:] = [transform for transform in pipeline if type_name(transform) not in names]
            dropped |= names
    if dropped:
        log.warning(f'{", ".join(sorted(dropped))} is left out: it works only on 8-bit colour')


def check_transforms_take(cfg: Config, bands: int) -> None:
    """Refuse transforms that fill with a colour of three values, or of OpenCV's four at most."""
    if bands == 3:
        return
    for transform in dicts_in(dataloaders_of(cfg)):
        name = type_name(transform)
        if (
            name in _ONLY_FOR_3_BANDS
            or (name == 'Pad' and bands > 4)
            or (name.endswith('CutOut') and len(transform.get('fill_in', (0, 0, 0))) != bands)
        ):
            raise UsageError(
                f'the transform {name} of {cfg.filename} cannot fill images of {bands} bands. '
                'Take it out of the pipeline'
            )


def _replace_loading(cfg: Config, after_loader: list[dict[str, Any]]) -> None:
    for pipeline in _possible_pipelines(cfg):
        if pipeline and isinstance(pipeline[0], dict) and is_default_loader(pipeline[0]):
            loader = dict(type='LoadImageFromFile', _scope_=SCOPE)
            if 'to_float32' in pipeline[0]:
                loader['to_float32'] = pipeline[0]['to_float32']
            rest = [transform for transform in pipeline[1:] if type_name(transform) != 'ScaleBands']
            pipeline[:] = [*map(ConfigDict, [loader, *after_loader]), *rest]


def _possible_pipelines(cfg: Config) -> Iterator[list[Any]]:
    """Yield every list that could be a pipeline: in data sets, at the top, and in hooks."""
    for part in [cfg, *dicts_in(list(cfg.values()))]:
        yield from (part[key] for key in list(part) if isinstance(part[key], list))
