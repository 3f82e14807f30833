"""Fitting a config to its images' depth and bands: the loader, the scaling, and the stem."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import TRANSFORMS

from ... import log
from ...errors import UsageError
from ..data.labels import Data, Item
from ..data.registry import SCOPE
from ..data.scaling import Scaling, rounded
from .image_reader import is_usual_loader
from .lookup import class_of, dicts_in, is_segmenter, is_users, leaf_datasets, swin_part, type_name

_IMAGENET_MEANS = ([123.675, 116.28, 103.53], [103.53, 116.28, 123.675])
_FOR_EIGHT_BITS = (  # these steps round, clip, or convert to a colour space
    'PhotoMetricDistortion YOLOXHSVRandomAug CLAHE AdjustGamma RGB2Gray RandomGrayscale Color '
    'Brightness Contrast Sharpness Solarize SolarizeAdd Posterize Equalize AutoContrast Invert'
).split()
_SHARE_OF_ALPHA = 0.9  # of a band's values that are none or full, if it is transparency
_FOR_THREE_BANDS = 'Mosaic CachedMosaic RandomMosaic MixUp CachedMixUp'.split()


def keep_fit(cfg: Config, earlier: Config, data: Data) -> bool:
    """Take an earlier run's scaling and means, and return True, if the images are of its kind."""
    scaling, first = _stated_scaling(earlier), data.items[0]
    is_usual = is_usual_loader(leaf_datasets(cfg.train_dataloader.dataset)[0].pipeline[0])
    taken = (swin_part(earlier) or {}).get('in_channels', 3)
    was_deep = bool(scaling and {*scaling.low, *scaling.high} != {0, 255})
    is_deep = is_usual and first.samples.dtype != np.uint8
    if taken not in (first.samples.shape[1], _with_alpha(first).shape[1]) or is_deep != was_deep:
        log.warning("The images' bands or depth are not the earlier run's, so they are fitted anew")
        return False
    if scaling:
        _use_our_loader(cfg, dict(low=scaling.low, high=scaling.high))
    then, now = (source.model.get('data_preprocessor') or {} for source in (earlier, cfg))
    now.update({key: then[key] for key in ('mean', 'std', 'bgr_to_rgb') if key in then})
    return True


def fit_for_training(cfg: Config, data: Data, is_new_data: bool, is_kept: bool) -> None:
    """Fit the loader, the scaling, the means and the stem. Plain 8-bit pictures change nothing.

    What was fitted to earlier data is fitted anew, unless it `is_kept` for a run's weights.
    """
    pipeline = leaf_datasets(cfg.train_dataloader.dataset)[0].pipeline
    has_own_loader = not is_usual_loader(pipeline[0])
    stated = _stated_scaling(cfg)
    is_stale = bool(stated) and is_new_data and 'image_sizes' in cfg and not is_kept
    _restore_bands(data, len(stated.low) if stated and not is_stale else 3 if is_kept else None)
    first = _check_alike(data.items, compare_depth=not has_own_loader)
    bands = first.samples.shape[1]
    is_plain = bands == 3 and first.samples.dtype == np.uint8
    if is_plain and not stated and not has_own_loader:
        if not all(item.is_stock_image for item in data.items):
            _use_our_loader(cfg, None)
        return

    samples = np.concatenate([item.samples for item in data.measured])
    if not has_own_loader:
        scaling = Scaling.of_samples(samples) if is_stale or not stated else stated
        _use_our_loader(cfg, dict(low=scaling.low, high=scaling.high))
        for item in data.items:
            scaled = scaling(item.samples[None], item.path)[0]
            is_flat = len(scaled) >= 1000 and np.ptp(scaled, axis=0).max() < 2
            data.notes.add('images are all but blank after scaling', item.path, bool(is_flat))
        log.info(f'Images: {bands} bands of {samples.dtype}. The range {scaling} becomes 0 to 255')
        samples = scaling(samples[None])[0].astype(float).clip(-255, 510)  # hot pixels
        _drop_colour_steps(cfg)
    later = (step['type'] for step in pipeline[1:] if not _is_ours(step))
    if any(is_users(class_of(cfg, TRANSFORMS, kind)) for kind in later):
        log.info(f'The stem and the means stay, as your own steps may change the {bands} bands')
        return
    _check_steps(cfg, bands)
    _fit_statistics(cfg, samples, may_replace=not has_own_loader, is_stale=is_stale)
    backbone = swin_part(cfg) or cfg.model.get('backbone')
    if backbone and backbone.get('in_channels', 3) != bands:
        backbone['in_channels'] = bands
        log.info(f'The stem takes {bands} bands')


def fit_for_scoring(cfg: Config, data: Data) -> None:
    """Read as the predictor does: by the run's scaling, or else each image by its own depth."""
    if not is_usual_loader(leaf_datasets(cfg.test_dataloader.dataset)[0].pipeline[0]):
        return
    scaling = _stated_scaling(cfg)
    _restore_bands(data, taken := len(scaling.low) if scaling else 3)
    for item in data.items:
        if (bands := item.samples.shape[1]) != taken:
            raise UsageError(f'{item.path} has {bands} bands, but the model takes {taken}')
    if not scaling and not all(item.is_stock_image for item in data.items):
        _use_our_loader(cfg, {})


def _restore_bands(data: Data, taken: int | None) -> None:
    """Put back a band that was dropped as alpha, if the model takes it or else if it holds data.

    tifffile, for one, declares any fourth band as alpha. Transparency is nearly all none or full.
    """
    if all(item.samples_with_alpha is None for item in data.items):
        return
    whole = [_with_alpha(item) for item in data.items]
    if taken is None and len({(x.shape[1], x.dtype) for x in whole}) == 1:
        last = np.concatenate([samples[:, -1] for samples in whole])
        if np.isin(last, (0, last.max())).mean() < _SHARE_OF_ALPHA:
            taken = whole[0].shape[1]
    for item, samples in zip(data.items, whole):
        if samples.shape[1] == taken:
            item.samples = samples
    if taken not in (2, 4):
        log.info("The images' alpha band is dropped")


def _with_alpha(item: Item) -> np.ndarray:
    return item.samples if item.samples_with_alpha is None else item.samples_with_alpha


def _is_ours(step: Any) -> bool:
    return type_name(step) == 'ScaleBands' or str(step['type']).startswith(SCOPE)


def _check_alike(items: list[Item], compare_depth: bool) -> Item:
    kinds: dict[Any, Item] = {}
    for item in items:
        is_deep = compare_depth and item.samples.dtype != np.uint8
        kinds.setdefault((item.samples.shape[1], is_deep), item)
    if len(kinds) > 1:
        both = (
            f'{i.path} has {i.samples.shape[1]} bands of {i.samples.dtype}' for i in kinds.values()
        )
        raise UsageError(f'one scaling cannot serve all the images: {", but ".join(both)}')
    return items[0]


def _lists(cfg: Config) -> Iterator[list[Any]]:
    """Yield every list that could be a pipeline: in data sets, at the top, and in hooks."""
    for part in [cfg, *dicts_in(list(cfg.values()))]:
        yield from (part[key] for key in list(part) if isinstance(part[key], list))


def _stated_scaling(cfg: Config) -> Scaling | None:
    loaders = [cfg.get(f'{split}_dataloader') for split in ('train', 'val', 'test')]
    steps = (s for s in dicts_in(loaders) if type_name(s) == 'ScaleBands' and 'low' in s)
    return next((Scaling(list(step['low']), list(step['high'])) for step in steps), None)


def _use_our_loader(cfg: Config, scaling: dict[str, Any] | None) -> None:
    for steps in _lists(cfg):
        if steps and isinstance(steps[0], dict) and is_usual_loader(steps[0]):
            kept = {key: steps[0][key] for key in ('to_float32',) if key in steps[0]}
            ours = [dict(type='LoadImageFromFile', _scope_=SCOPE, **kept)]
            ours += [] if scaling is None else [dict(type='ScaleBands', _scope_=SCOPE, **scaling)]
            rest = [step for step in steps[1:] if type_name(step) != 'ScaleBands']
            steps[:] = [*Config(dict(steps=ours)).steps, *rest]


def _drop_colour_steps(cfg: Config) -> None:
    dropped = set()
    for steps in _lists(cfg):
        if found := {type_name(s) for s in steps if type_name(s) in _FOR_EIGHT_BITS}:
            steps[:] = [step for step in steps if type_name(step) not in found]
            dropped |= found
    if dropped:
        log.warning(f'{", ".join(sorted(dropped))} is left out: it works only on 8-bit colour')


def _check_steps(cfg: Config, bands: int) -> None:
    """Refuse steps that fill with a colour of three values, or of OpenCV's four at most."""
    for step in dicts_in([cfg.get(f'{split}_dataloader') for split in ('train', 'val', 'test')]):
        kind = type_name(step)
        is_unfit = kind in _FOR_THREE_BANDS or (kind == 'Pad' and bands > 4)
        is_unfit |= kind.endswith('CutOut') and len(step.get('fill_in', (0, 0, 0))) != bands
        if is_unfit and bands != 3:
            raise UsageError(
                f'the step {kind} of {cfg.filename} cannot fill images of {bands} bands. '
                'Take it out of the pipeline'
            )


def _fit_statistics(cfg: Config, samples: np.ndarray, may_replace: bool, is_stale: bool) -> None:
    """Replace ImageNet's means and deviations by the data's. The user's own stay."""
    bands, part = samples.shape[1], cfg.model.get('data_preprocessor')
    if not part:
        return
    if bands != 3:
        part.update({key: False for key in ('bgr_to_rgb', 'rgb_to_bgr') if part.get(key)})
    mean = list(part.get('mean') or ())
    misfits = len(mean) not in (0, 1, bands)
    if misfits or is_stale or (may_replace and mean in _IMAGENET_MEANS):
        is_swapped = part.get('bgr_to_rgb') or part.get('rgb_to_bgr')
        values = samples[:, :: -1 if is_swapped else 1].astype(np.float64)
        deviation = np.nanstd(values, 0)
        part.mean, part.std = (
            rounded(np.nanmean(values, 0)),
            rounded(np.where(deviation, deviation, 1)),
        )
        log.info(f'The bands have the means {part.mean} and the deviations {part.std}')
    is_mmdets = not is_segmenter(cfg) and type_name(part) == 'DetDataPreprocessor'
    if is_mmdets and len(part.get('mean') or ()) not in (0, 1, 3):
        part.type = f'{SCOPE}.for_mmdet.DetDataPreprocessor'
