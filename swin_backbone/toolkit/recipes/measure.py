"""How large a training set's images and objects are."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..data.labels import Data
from ..data.masks import IGNORED, sample_maps

_MEASURED_MASKS = 64


@dataclass(frozen=True)
class Measures:
    """Sizes in a training set. An object's is the root of its area, over its image's long side."""

    images: int
    long_side: int  # of the median image, in pixels
    short_side: int
    longest_side: int  # of any image
    small: float  # one object in twenty is smaller
    large: float  # one in twenty is larger
    elongation: float = 1.0  # the longer side over the shorter; one in twenty has more
    most_objects: int = 0  # in one image
    empty_images: int = 0


def measure(data: Data) -> Measures:
    """Return the measures of the training split."""
    if data.task == 'semantic':
        return measure_regions(data.image_sizes, sample_maps(data, _MEASURED_MASKS))
    return measure_boxes(data.image_sizes, data.object_sizes, data.object_images)


def measure_boxes(images: np.ndarray, boxes: np.ndarray, owners: np.ndarray) -> Measures:
    """Measure (M, 2) widths and heights of boxes, each in the one of (N, 2) images that owns it."""
    sizes = np.sqrt(boxes.prod(1)) / images.max(1)[owners]
    return Measures(
        **_of_images(images),
        small=float(np.percentile(sizes, 5)),
        large=float(np.percentile(sizes, 95)),
        elongation=float(np.percentile(boxes.max(1) / boxes.min(1), 95)),
        most_objects=int(np.bincount(owners).max()),
        empty_images=len(images) - len(np.unique(owners)),
    )


def measure_regions(images: np.ndarray, masks: Iterable[np.ndarray]) -> Measures:
    """Measure label maps, which have no objects. A class's size is 4 area / outline."""
    areas, outlines = np.zeros(256), np.zeros(256)
    for mask in masks:
        side = max(mask.shape)
        areas += np.bincount(mask.ravel(), minlength=256) / side**2
        for one, other in ((mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])):
            at_edges = np.concatenate([one[one != other], other[one != other]])
            outlines += np.bincount(at_edges, minlength=256) / side
    outlines[IGNORED] = 0
    sizes = np.sort(4 * areas[outlines > 0] / outlines[outlines > 0]).tolist() or [1.0]
    # Large regions dominate that mean, so the small ones are taken to be half of it.
    small, large = sizes[len(sizes) // 10] / 2, sizes[(len(sizes) - 1) // 2]
    return Measures(**_of_images(images), small=min(small, 1), large=min(large, 1))


def _of_images(sizes: np.ndarray) -> dict[str, int]:
    short, long = np.sort(sizes, axis=1).T
    return dict(
        images=len(sizes),
        long_side=int(np.median(long)),
        short_side=int(np.median(short)),
        longest_side=int(long.max()),
    )
