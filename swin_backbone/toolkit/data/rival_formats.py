"""Comparing two formats of labels in one folder. Only if they agree may either be read."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...errors import UsageError
from ..iterables import evenly_spaced
from . import outlines
from .labels import Data, Instance, LabelledImage
from .mask_files import read_mask
from .outlines import Size

_MOST_PIXELS_APART = 2.5  # converters round, and VOC counts from 1
_JUDGED_IMAGES = 5


def first_difference(data: Data, rival: Data) -> LabelledImage | None:
    """Return an image to which `rival` gives other objects than `data` does, if there is one."""
    images = {image.path: image for image in data.images}
    for other in rival.images:
        image = images.get(other.path)
        if image is None and other.instances:
            return other
        if image is not None and other.label_file != other.path and not _agree(image, other):
            return other
    return None


def masks_differ(masks: Data, objects: Data) -> bool:
    """Whether the masks mark much that the outlines do not, as those of a field of view do."""
    outlined = {one.path: one for one in objects.images if any(i.outline for i in one.instances)}
    shared = [image for image in masks.images if image.path in outlined]
    judged = [shared[index] for index in evenly_spaced(len(shared), _JUDGED_IMAGES)]
    votes = [_marks_more(image.label_file, outlined[image.path]) for image in judged]
    return sum(votes) > len(votes) / 2


def _marks_more(mask: Path, image: LabelledImage) -> bool:
    try:
        stored = read_mask(mask)
    except UsageError:
        return False  # the scan names it
    if stored.is_jpeg:
        return False
    pixels = np.atleast_3d(stored.pixels)
    size = pixels.shape[1], pixels.shape[0]
    painted = np.zeros(pixels.shape[:2], bool)
    for instance in image.instances:
        with suppress(outlines.UnusableOutline):
            outline = outlines.in_pixels(instance.outline, size, image.is_normalised)
            painted |= outlines.decode(outline, size)
    others = pixels[~painted].sum(1)
    if not others.size:
        return False
    unlike_background = others.size - np.unique(others, return_counts=True)[1].max()
    return unlike_background > max(painted.sum() / 2, painted.size / 20)


def _agree(a: LabelledImage, b: LabelledImage) -> bool:
    """Whether they have the same objects, with the crowds or without."""
    size = max(a.declared_size, b.declared_size)
    for first in (a.instances, a.single_instances):
        for second in (b.instances, b.single_instances):
            names = [sorted(one.name for one in some) for some in (first, second)]
            are_made_up = any(name.startswith('class_') for name in names[0] + names[1])
            if len(first) != len(second) or (names[0] != names[1] and not are_made_up):
                continue
            if not (first and all(size) and all(one.box for one in (*first, *second))):
                return True
            boxes = _corners(a, first, size), _corners(b, second, size)
            if np.abs(boxes[0] - boxes[1]).max() <= _MOST_PIXELS_APART:
                return True
    return False


def _corners(image: LabelledImage, instances: Sequence[Instance], size: Size) -> np.ndarray:
    """Return (N, 4) corners in pixels, each column sorted, as the objects' order may differ."""
    boxes = np.array([instance.box for instance in instances], float)
    if image.is_normalised:
        boxes *= size * 2
    boxes[:, 2:] += boxes[:, :2]
    return np.sort(boxes.clip(0, size * 2), 0)
