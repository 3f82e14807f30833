"""How large a training set's images and objects are."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..data import outlines
from ..data.file_tree import grouped
from ..data.labels import Data, Item, Shape
from ..data.masks import IGNORED, sample_maps

_MEASURED_MASKS = 64
_MEASURED_OBJECTS = 500  # of each class, for their shapes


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
    kinds: int = 1  # the classes, without a segmenter's background
    # Each of these is that of the class in which it is most extreme, however rare that class is.
    thin: float = 1.0  # the width across an object; one in twenty has less
    reach: float = 0.0  # its box's longer side; one in twenty has more
    flat: float = 1.0  # its box's width over its height, likewise
    tall: float = 1.0  # and the height over the width


def measure(data: Data) -> Measures:
    """Return the measures of the training split."""
    if data.task == 'semantic':
        found = measure_regions(data.image_sizes, sample_maps(data, _MEASURED_MASKS))
        return replace(found, kinds=len(data.classes) - 1)
    found = measure_boxes(data.image_sizes, data.object_sizes, data.object_images)
    objects = ((s.name, (s, i)) for i in data.measured for s in i.shapes if not s.is_crowd)
    extremes = []
    for pairs in grouped(objects).values():
        sample = pairs[:: -(-len(pairs) // _MEASURED_OBJECTS)]
        extents = [_extent(shape, item, data.task) for shape, item in sample]
        extremes.append(np.percentile(extents, 95, axis=0))
    fineness, reach, flat, tall = np.max(extremes, 0).tolist()
    return replace(
        found, kinds=len(data.classes), thin=1 / fineness, reach=reach, flat=flat, tall=tall
    )


def _extent(shape: Shape, item: Item, task: str) -> tuple[float, ...]:
    """Return 1 / thin, reach, flat and tall of one object. A slanting crack has a wide box."""
    (*_, w, h), side = shape.box or (), max(item.size)
    area = outlines.area(shape.outline, item.size) if task == 'instances' else w * h
    return side * max(w, h) / area, min(max(w, h) / side, 1), w / h, h / w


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
    areas, edges = np.zeros(256), np.zeros(256)
    for mask in masks:
        side = max(mask.shape)
        areas += np.bincount(mask.ravel(), minlength=256) / side**2
        for one, other in ((mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])):
            at_edges = np.concatenate([one[one != other], other[one != other]])
            edges += np.bincount(at_edges, minlength=256) / side
    edges[IGNORED] = 0
    sizes = np.sort(4 * areas[edges > 0] / edges[edges > 0]).tolist() or [1.0]
    # Large regions dominate that mean, so the small ones are taken to be half of it.
    small, large = sizes[len(sizes) // 10] / 2, sizes[(len(sizes) - 1) // 2]
    thin = min(sizes[0] / 2, 1)  # a line's size is twice its width
    return Measures(**_of_images(images), small=min(small, 1), large=min(large, 1), thin=thin)


def _of_images(sizes: np.ndarray) -> dict[str, int]:
    short, long = np.sort(sizes, axis=1).T
    return dict(
        images=len(sizes),
        long_side=int(np.median(long)),
        short_side=int(np.median(short)),
        longest_side=int(long.max()),
    )
