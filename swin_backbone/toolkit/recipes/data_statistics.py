"""Measuring how large a training set's images and objects are."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data import outlines
from ..data.labels import IGNORE_INDEX, Data, Instance, LabelledImage
from ..data.masks import sample_label_maps
from ..iterables import grouped

_MEASURED_MASKS = 64
_MEASURED_OBJECTS = 500  # of each class, for their shapes


@dataclass(frozen=True)
class DataStatistics:
    """The sizes in a training set.

    An object's size is the square root of its box's area. Its sizes and lengths are fractions of
    its image's longer side. "Low" and "high" are the 5th and the 95th percentile.
    """

    image_count: int
    long_side: int  # of the median image, in pixels
    short_side: int
    longest_side: int  # of any image
    small_size: float  # the low size
    large_size: float  # the high size
    elongation: float = 1.0  # the high ratio of a box's longer side to its shorter
    most_objects: int = 0  # in one image
    empty_images: int = 0
    object_classes: int = 1  # without a segmenter's background
    # Each of these is that of the class in which it is most extreme, however rare that class is.
    thin_width: float = 1.0  # the low width across an object
    long_length: float = 0.0  # the high longer side of a box
    wide_ratio: float = 1.0  # the high width over height
    tall_ratio: float = 1.0  # the high height over width


def measure(data: Data) -> DataStatistics:
    """Return the statistics of the training split."""
    images = data.main_split
    image_sizes = np.array([image.size for image in images])
    if data.task == 'semantic':
        statistics = measure_regions(image_sizes, sample_label_maps(data, _MEASURED_MASKS))
        return replace(statistics, object_classes=len(data.classes) - 1)

    objects = [(instance, image) for image in images for instance in image.single_instances]
    box_sizes = np.array([_box_size(instance) for instance, _ in objects])
    counts = [len(image.single_instances) for image in images]
    statistics = measure_boxes(image_sizes, box_sizes, np.repeat(np.arange(len(images)), counts))

    by_class = grouped((instance.name, (instance, image)) for instance, image in objects)
    highs = [_high_proportions(members, data.task) for members in by_class.values()]
    thinness, length, wide_ratio, tall_ratio = np.max(highs, 0).tolist()
    return replace(
        statistics,
        object_classes=len(data.classes),
        thin_width=1 / thinness,
        long_length=length,
        wide_ratio=wide_ratio,
        tall_ratio=tall_ratio,
    )


def measure_boxes(
    image_sizes: np.ndarray, box_sizes: np.ndarray, image_indices: np.ndarray
) -> DataStatistics:
    """Measure (N, 2) images and (M, 2) boxes, as widths and heights, given each box's image."""
    sizes = np.sqrt(box_sizes.prod(1)) / image_sizes.max(1)[image_indices]
    return DataStatistics(
        **_measure_images(image_sizes),
        small_size=float(np.percentile(sizes, 5)),
        large_size=float(np.percentile(sizes, 95)),
        elongation=float(np.percentile(box_sizes.max(1) / box_sizes.min(1), 95)),
        most_objects=int(np.bincount(image_indices).max()),
        empty_images=len(image_sizes) - len(np.unique(image_indices)),
    )


def measure_regions(image_sizes: np.ndarray, label_maps: Iterable[np.ndarray]) -> DataStatistics:
    """Measure label maps, which have no objects. A class's size is 4 * area / perimeter."""
    areas, perimeters = np.zeros(256), np.zeros(256)
    for labels in label_maps:
        side = max(labels.shape)
        areas += np.bincount(labels.ravel(), minlength=256) / side**2
        for one, neighbour in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
            is_edge = one != neighbour
            at_edges = np.concatenate([one[is_edge], neighbour[is_edge]])
            perimeters += np.bincount(at_edges, minlength=256) / side
    perimeters[IGNORE_INDEX] = 0
    has_edge = perimeters > 0
    sizes = np.sort(4 * areas[has_edge] / perimeters[has_edge]).tolist() or [1.0]
    return DataStatistics(
        **_measure_images(image_sizes),
        # Large regions dominate a class's size, so its small ones are taken to be half of it.
        small_size=min(sizes[len(sizes) // 10] / 2, 1),
        large_size=min(sizes[(len(sizes) - 1) // 2], 1),
        thin_width=min(sizes[0] / 2, 1),  # a line's size is twice its width
    )


def _high_proportions(objects: Sequence[tuple[Instance, LabelledImage]], task: str) -> np.ndarray:
    """Return the high 1 / width, length, width / height and height / width of one class."""
    rows = []
    for instance, image in objects[:: math.ceil(len(objects) / _MEASURED_OBJECTS)]:
        (w, h), side = _box_size(instance), max(image.size)
        # A slanting crack has a wide box, so its width is found from its area.
        area = outlines.area(instance.outline, image.size) if task == 'instances' else w * h
        rows.append((side * max(w, h) / area, min(max(w, h) / side, 1), w / h, h / w))
    return np.percentile(rows, 95, axis=0)


def _box_size(instance: Instance) -> tuple[float, ...]:
    return (instance.box or ())[2:]


def _measure_images(sizes: np.ndarray) -> dict[str, int]:
    short, long = np.sort(sizes, axis=1).T
    return dict(
        image_count=len(sizes),
        long_side=int(np.median(long)),
        short_side=int(np.median(short)),
        longest_side=int(long.max()),
    )
