"""Telling from its pixels that an image has been enlarged by interpolation.

Such an image has little detail that is finer than its original's pixels. A mosaic of scenes has as
much as the training images. So may a photo with more pixels, which nothing here tells from one.
"""

from __future__ import annotations

import functools

import numpy as np

from ...errors import UsageError
from ..iterables import evenly_spaced
from . import tiles
from .model import TrainedModel

_MOST_IMAGES, _LEAST_IMAGES = 24, 4  # of the training set, to compare with
_MOST_CROPS, _CROP_SIZE = 4, (512, 512)  # of an image
_MOST_DETAIL = 0.5  # of an enlargement, over that of the smoothest training image


class EnlargementTest:
    """Compares an image's detail with that of a model's training images."""

    def __init__(self, model: TrainedModel) -> None:
        self._model = model

    def is_enlarged(self, pixels: np.ndarray, scale: float) -> bool:
        """Return whether the image was made from one of `scale` times its size. False in doubt."""
        known = [_detail(spectrum, scale) for spectrum in self._training_spectra]
        known = [detail for detail in known if np.isfinite(detail)]
        if len(known) < _LEAST_IMAGES:
            return False
        return _detail(_spectrum(pixels), scale) < _MOST_DETAIL * min(known)

    @functools.cached_property
    def _training_spectra(self) -> list[np.ndarray]:
        paths = self._model.image_paths('train', _MOST_IMAGES)
        try:
            return [_spectrum(self._model.read(path)) for path in paths]
        except UsageError:  # which is not about the image that is being predicted
            return []


def _spectrum(pixels: np.ndarray) -> np.ndarray:
    """Return the power at each (vertical, horizontal) frequency, over a few crops and all bands."""
    from scipy.fft import dctn

    layout = tiles.layout(pixels.shape[:2], _CROP_SIZE)
    boxes = (layout[i] for i in evenly_spaced(len(layout), _MOST_CROPS))
    crops = np.stack([pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in boxes]).astype(np.float32)
    crops -= crops.mean((1, 2), keepdims=True)
    return np.square(dctn(crops, axes=(1, 2), norm='ortho')).sum((0, 3))


def _detail(spectrum: np.ndarray, scale: float) -> float:
    """Return the power in the first octave that shrinking by `scale` loses, over the last kept."""
    height, width = spectrum.shape
    lower, kept, upper = (
        spectrum[: round(height * share), : round(width * share)].sum(dtype=float)
        for share in (scale / 2, scale, 2 * scale)
    )
    return float((upper - kept) / (kept - lower)) if kept > lower else np.inf
