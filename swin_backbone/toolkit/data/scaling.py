"""Bringing 16-bit, float and many-band images to the scale of 0 to 255 that models expect."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ... import log
from ...errors import UsageError
from .images import with_bands

_PERCENTILES = (0.1, 99.9)  # not the extremes, so that a hot pixel does not darken everything


@dataclass
class Scaling:
    """For each band, `low` becomes 0 and `high` 255. Nothing is clipped or rounded."""

    low: list[float]
    high: list[float]

    @classmethod
    def of_samples(cls, samples: np.ndarray) -> Scaling:
        """Fit the range to (N, bands) pixels of the training images."""
        if samples.dtype == np.uint8:
            return cls([0.0] * samples.shape[1], [255.0] * samples.shape[1])
        ranges = [_range(band[np.isfinite(band)]) for band in samples.T]
        return cls([low for low, _ in ranges], [high for _, high in ranges])

    def __call__(self, pixels: np.ndarray, name: object = 'the image') -> np.ndarray:
        pixels = fit_bands(pixels, len(self.low), name)
        if pixels.dtype == np.uint8 and set(self.low) == {0} and set(self.high) == {255}:
            return pixels
        low, high = np.array([self.low, self.high], np.float32)
        scaled = pixels.astype(np.float32)
        scaled -= low
        scaled *= 255 / (high - low)
        return np.nan_to_num(scaled, copy=False, nan=0, posinf=255, neginf=0)

    def __str__(self) -> str:
        ranges = (f'{low:g} to {high:g}' for low, high in zip(self.low, self.high))
        return ', '.join(dict.fromkeys(ranges))


def fit_bands(pixels: np.ndarray, bands: int, name: object) -> np.ndarray:
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in 'buif':
        raise UsageError(
            f'{name} must be numbers of the shape (height, width) or (height, width, bands), '
            f'and is {pixels.dtype} of the shape {pixels.shape}'
        )
    fitted = pixels if pixels.shape[2:] == (bands,) else with_bands(pixels)
    if fitted.shape[2] != bands:
        raise UsageError(
            f'{name} has {fitted.shape[2]} bands (its shape is {pixels.shape}), '
            f'but the model takes {bands}'
        )
    return fitted


def for_eight_bits(pixels: np.ndarray, name: object) -> np.ndarray:
    """Scale an image from the smallest usual range that holds it, for a model without its own."""
    pixels = fit_bands(pixels, 3, name)
    if pixels.dtype == np.uint8:
        return pixels
    finite = pixels[np.isfinite(pixels)] if pixels.dtype.kind == 'f' else pixels
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    tops = [1] * (pixels.dtype.kind == 'f') + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    scaling = Scaling([low] * 3, [float(next((top for top in tops if top >= high), high))] * 3)
    log.once(
        logging.WARNING,
        f'The model was trained on 8-bit images, and is given {pixels.dtype}: '
        f'the range {scaling} is scaled to 0 to 255',
    )
    return scaling(pixels, name)


def rounded(values: Sequence[float] | np.ndarray) -> list[float]:
    """Round the values so that they are short enough to read in a config."""
    return [float(f'{value:.7g}') for value in values]


def _range(values: np.ndarray) -> tuple[float, float]:
    if not values.size:
        return 0.0, 1.0
    low, high = rounded(np.percentile(values.astype(np.float64), _PERCENTILES))
    if low == high:  # all but a few pixels are background
        low, high = rounded([values.min(), values.max()])
    return low, high if high > low else low + max(1.0, abs(low))
