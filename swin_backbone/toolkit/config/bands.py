"""Fitting a config to its images' depth and bands: the scaling, the normalisation and the stem."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from mmengine.config import Config
from mmengine.registry import TRANSFORMS

from ... import log
from ...errors import UsageError
from ..data.labels import Data, LabelledImage
from ..data.notes import Notes
from ..data.registry import SCOPE
from ..data.scaling import Scaling, rounded
from ..data.scanning import with_samples
from .band_transforms import (
    check_transforms_take,
    configured_scaling,
    drop_8_bit_transforms,
    use_our_loader,
    use_scaling,
)
from .image_reader import is_default_loader
from .lookup import class_of, first_dataset, is_segmenter, is_user_defined, swin_config, type_name

_IMAGENET_MEANS = ([123.675, 116.28, 103.53], [103.53, 116.28, 123.675])
_SHARE_OF_ALPHA = 0.9  # a band is transparency if this share of its values is 0 or the highest
_SAMPLES_TO_JUDGE_BLANK = 1000


def keep_bands(cfg: Config, previous: Config, data: Data) -> bool:
    """Take a previous run's scaling and normalisation. Returns False if the images do not suit."""
    scaling, image = configured_scaling(previous), data.images[0]
    model_bands = (swin_config(previous) or {}).get('in_channels', 3)
    has_its_bands = model_bands in (image.samples.shape[1], _with_alpha(image).shape[1])
    was_deep = scaling is not None and not scaling.is_identity
    is_deep = _has_default_loader(cfg, 'train') and image.samples.dtype != np.uint8
    if not has_its_bands or is_deep != was_deep:
        log.warning("The images' bands or depth are not the earlier run's, so they are fitted anew")
        return False
    if scaling:
        use_scaling(cfg, scaling)
    before = previous.model.get('data_preprocessor') or {}
    kept = {key: before[key] for key in ('mean', 'std', 'bgr_to_rgb') if key in before}
    (cfg.model.get('data_preprocessor') or {}).update(kept)
    return True


def fit_bands_for_training(
    cfg: Config, data: Data, *, is_kept: bool, is_for_other_data: bool
) -> Notes:
    """Fit the loader, the scaling, the normalisation and the stem. Plain images change nothing.

    Args:
        is_kept: Whether `keep_bands` has set them for a previous run's weights.
        is_for_other_data: Whether training has fitted this config to other data before. Its
            scaling is then fitted anew, unless it `is_kept`.
    """
    scaling = configured_scaling(cfg)
    refits = scaling is not None and is_for_other_data and not is_kept
    if scaling and not refits:
        data = _with_bands_for_model(data, scaling.bands)
    else:
        data = _with_bands_for_model(data, 3 if is_kept else None)
    has_default_loader = _has_default_loader(cfg, 'train')
    _check_alike(data, compare_depth=has_default_loader)

    notes = Notes()
    samples = np.concatenate([image.samples for image in data.main_split])
    bands = samples.shape[1]
    if has_default_loader and not scaling and bands == 3 and samples.dtype == np.uint8:
        if not all(image.is_plain for image in data.images):
            use_our_loader(cfg)
        return notes

    data = with_samples(data)
    samples = np.concatenate([image.samples for image in data.main_split])
    if has_default_loader:
        if refits or not scaling:
            scaling = Scaling.of_samples(samples)
        use_scaling(cfg, scaling)
        notes = _count_blank_images(data, scaling)
        log.info(f'Images: {bands} bands of {samples.dtype}. The range {scaling} becomes 0 to 255')
        samples = scaling(samples[None])[0].astype(float).clip(-255, 510)  # without hot pixels
        drop_8_bit_transforms(cfg)
    if _has_own_transforms(cfg):
        log.info(
            f'The stem and the means stay, as your own transforms may change the {bands} bands'
        )
        return notes
    check_transforms_take(cfg, bands)
    _fit_normalisation(cfg, samples, replaces_imagenets=has_default_loader, replaces_any=refits)
    backbone = swin_config(cfg) or cfg.model.get('backbone')
    if backbone and backbone.get('in_channels', 3) != bands:
        backbone['in_channels'] = bands
        log.info(f'The stem takes {bands} bands')
    return notes


def fit_bands_for_test(cfg: Config, data: Data) -> None:
    """Read as the predictor does: by the run's scaling, or else each image by its own depth."""
    if not _has_default_loader(cfg, 'test'):
        return
    scaling = configured_scaling(cfg)
    model_bands = scaling.bands if scaling else 3
    for image in _with_bands_for_model(data, model_bands).images:
        bands = image.samples.shape[1]
        if bands != model_bands:
            raise UsageError(f'{image.path} has {bands} bands, but the model takes {model_bands}')
    if not scaling and not all(image.is_plain for image in data.images):
        use_scaling(cfg, None)


def _has_default_loader(cfg: Config, split: str) -> bool:
    return is_default_loader(first_dataset(cfg, split).pipeline[0])


def _has_own_transforms(cfg: Config) -> bool:
    """Whether training has a transform of the user's after its loader."""
    for transform in first_dataset(cfg, 'train').pipeline[1:]:
        is_ours = type_name(transform) == 'ScaleBands' or str(transform['type']).startswith(SCOPE)
        if not is_ours and is_user_defined(class_of(cfg, TRANSFORMS, transform['type'])):
            return True
    return False


def _with_bands_for_model(data: Data, model_bands: int | None) -> Data:
    """Put back a band that was dropped as alpha, if the model takes it.

    A model that is still to be fitted (None) takes it if it holds data: tifffile, for one,
    declares any fourth band as alpha.
    """
    if all(image.samples_with_alpha is None for image in data.images):
        return data
    if model_bands is None:
        model_bands = _bands_unless_transparency(data)
    if model_bands not in (2, 4):
        log.info("The images' alpha band is dropped")

    def restore(image: LabelledImage) -> LabelledImage:
        samples = _with_alpha(image)
        return replace(image, samples=samples) if samples.shape[1] == model_bands else image

    return data.map_images(restore)


def _bands_unless_transparency(data: Data) -> int | None:
    """Return the number of bands with the last, if all images have it and it holds data."""
    all_samples = [_with_alpha(image) for image in data.images]
    if len({(samples.shape[1], samples.dtype) for samples in all_samples}) > 1:
        return None
    last_band = np.concatenate([samples[:, -1] for samples in all_samples])
    is_transparency = np.isin(last_band, (0, last_band.max())).mean() >= _SHARE_OF_ALPHA
    return None if is_transparency else all_samples[0].shape[1]


def _with_alpha(image: LabelledImage) -> np.ndarray:
    return image.samples if image.samples_with_alpha is None else image.samples_with_alpha


def _check_alike(data: Data, compare_depth: bool) -> None:
    examples: dict[tuple[int, bool], str] = {}
    for image in data.images:
        bands, dtype = image.samples.shape[1], image.samples.dtype
        is_deep = compare_depth and dtype != np.uint8
        examples.setdefault((bands, is_deep), f'{image.path} has {bands} bands of {dtype}')
    if len(examples) > 1:
        listed = ', but '.join(examples.values())
        raise UsageError(f'one scaling cannot serve all the images: {listed}')


def _count_blank_images(data: Data, scaling: Scaling) -> Notes:
    notes = Notes()
    for image in data.images:
        scaled = scaling(image.samples[None], image.path)[0]
        if len(scaled) >= _SAMPLES_TO_JUDGE_BLANK and np.ptp(scaled, axis=0).max() < 2:
            notes.add('images are nearly blank after scaling', image.path)
    return notes


def _fit_normalisation(
    cfg: Config, samples: np.ndarray, *, replaces_imagenets: bool, replaces_any: bool
) -> None:
    """Give the preprocessor the mean and std of (N, bands) `samples`. The user's own stay."""
    bands, preprocessor = samples.shape[1], cfg.model.get('data_preprocessor')
    if not preprocessor:
        return
    swaps = [key for key in ('bgr_to_rgb', 'rgb_to_bgr') if preprocessor.get(key)]
    if bands != 3:
        preprocessor.update(dict.fromkeys(swaps, False))
    elif swaps:
        samples = samples[:, ::-1]

    mean = list(preprocessor.get('mean') or ())
    has_other_bands = len(mean) not in (0, 1, bands)
    if has_other_bands or replaces_any or (replaces_imagenets and mean in _IMAGENET_MEANS):
        samples = samples.astype(np.float64)
        std = np.nanstd(samples, 0)
        preprocessor.mean = rounded(np.nanmean(samples, 0))
        preprocessor.std = rounded(np.where(std == 0, 1, std))
        log.info(
            f'The bands have the means {preprocessor.mean} '
            f'and the standard deviations {preprocessor.std}'
        )
    is_mmdets = not is_segmenter(cfg) and type_name(preprocessor) == 'DetDataPreprocessor'
    if is_mmdets and len(preprocessor.get('mean') or ()) not in (0, 1, 3):
        preprocessor.type = f'{SCOPE}.for_mmdet.DetDataPreprocessor'
