"""Telling masks whose values may count objects from those whose values are classes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ...errors import UsageError
from ..iterables import evenly_spaced, grouped
from .images import read_image
from .labels import IGNORE_INDEX, Data, LabelledImage
from .masks import label_map

_JUDGED_MASKS = 16
_MANY = 8  # so many classes are seldom all in one image, each as one region
_LEAST_SHARE = 0.9
_SAME_COLOUR = 0.05  # of an image's range
_SIZE_WEIGHT = 0.2  # so that areas within about a quarter of each other are the same too


def may_number_objects(data: Data) -> bool:
    """Whether the masks count from 1 without gaps, to various ends, and a value is one region."""
    numbers = [mask.values - {0, IGNORE_INDEX} for mask in data.masks]
    counts = [len(some) for some in numbers if some and max(some) == len(some)]
    if not counts or len(counts) < _LEAST_SHARE * sum(map(bool, numbers)):
        return False
    if max(counts) < _MANY and max(counts) == min(counts):
        return False

    images = [image for image, some in zip(data.images, numbers) if len(some) > 1]
    judged = [images[index] for index in evenly_spaced(len(images), _JUDGED_MASKS)]
    shares = [share for one in judged for share in _shares_in_one_region(label_map(data, one))]
    if np.median(shares) < _LEAST_SHARE:  # the median, as some objects are hidden in part
        return False
    return max(counts) >= _MANY or max(counts) - min(counts) > 1 or _look_alike(data, judged)


def _values_in(labels: np.ndarray) -> list[int]:
    return [value for value in np.unique(labels).tolist() if value not in (0, IGNORE_INDEX)]


def _shares_in_one_region(labels: np.ndarray) -> list[float]:
    """Return for each value the share of its pixels that its largest region has."""
    shares = []
    for value in _values_in(labels):
        regions, _ = ndimage.label(labels == value, np.ones((3, 3)))
        sizes = np.bincount(regions.ravel())[1:]
        shares.append(sizes.max() / sizes.sum())
    return shares


def _look_alike(data: Data, images: Sequence[LabelledImage]) -> bool:
    """Whether a region's value says nothing about its size or its colour, as a class would."""
    regions = []
    for image in images:
        try:
            pixels = np.nan_to_num(read_image(image.path))
        except UsageError:  # only the user's own loader reads it
            return False
        labels = label_map(data, image)
        for value in _values_in(labels):
            inside = pixels[labels == value]
            colour = inside.mean(0) / (float(pixels.max()) - float(pixels.min()) or 1)
            regions.append((value, [_SIZE_WEIGHT * np.log(len(inside)), *colour[:3]]))
    features = [np.array(some) for some in grouped(regions).values()]
    between = np.ptp([some.mean(0) for some in features], axis=0)
    within = np.max([some.std(0) for some in features], axis=0)
    return bool((between <= np.maximum(1.5 * within, _SAME_COLOUR)).all())
