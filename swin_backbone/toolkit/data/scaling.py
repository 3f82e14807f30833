"""Bringing 16-bit, float and many-band images to the scale of 0 to 255 that models expect."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ... import log
from ...errors import UsageError
from ..iterables import unique
from .images import standard_bands

_PERCENTILES = (0.1, 99.9)  # not the extremes, so that a hot pixel does not darken everything


@dataclass(frozen=True)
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

    @property
    def bands(self) -> int:
        return len(self.low)

    @property
    def is_identity(self) -> bool:
        """Whether it changes no value, as for 8-bit images."""
        return set(self.low) == {0} and set(self.high) == {255}

    def __call__(self, pixels: np.ndarray, name: object = 'the image') -> np.ndarray:
        """Return the scaled (H, W, bands) pixels. `name` is for messages."""
        pixels = fit_bands(pixels, self.bands, name)
        if pixels.dtype == np.uint8 and self.is_identity:
            return pixels
        low, high = np.array([self.low, self.high], np.float32)
        scaled = pixels.astype(np.float32)
        scaled -= low
        scaled *= 255 / (high - low)
        return np.nan_to_num(scaled, copy=False, nan=0, posinf=255, neginf=0)

    def __str__(self) -> str:
        ranges = (f'{low:g} to {high:g}' for low, high in zip(self.low, self.high))
        return ', '.join(unique(ranges))


def fit_bands(pixels: np.ndarray, bands: int, name: object) -> np.ndarray:
    """Return (H, W, `bands`) pixels, or raise a UsageError that says why these are not."""
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in 'buif':
        raise UsageError(
            f'{name} must be numbers of the shape (height, width) or (height, width, bands), '
            f'and is {pixels.dtype} of the shape {pixels.shape}'
        )
    fitted = pixels if pixels.shape[2:] == (bands,) else standard_bands(pixels)
    if fitted.shape[2] != bands:
        raise UsageError(
            f'{name} has {fitted.shape[2]} bands (its shape is {pixels.shape}), '
            f'but the model takes {bands}'
        )
    return fitted


def scale_by_bit_depth(pixels: np.ndarray, name: object) -> np.ndarray:
    """Scale an image for a model of 8-bit images, from the smallest bit depth that holds it."""
    pixels = fit_bands(pixels, 3, name)
    if pixels.dtype == np.uint8:
        return pixels
    finite = pixels[np.isfinite(pixels)] if pixels.dtype.kind == 'f' else pixels
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    maxima = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    if pixels.dtype.kind == 'f':
        maxima.insert(0, 1)
    high = float(next((maximum for maximum in maxima if maximum >= high), high))
    scaling = Scaling([low] * 3, [high] * 3)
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
    if low == high:  # and those are too
        high = low + max(1.0, abs(low))
    return low, high
