"""Keeping the objects that can be learned, and counting every other."""

from __future__ import annotations

import math
from collections.abc import Collection

from ...errors import UsageError
from . import outlines
from .labels import Data, Item, Notes, Shape

CROWDS = (
    'objects neither learned nor scored: they are marked iscrowd, ignore or difficult. '
    'Set that to 0 for single objects'
)
_MOST_BARE = 0.1  # with more objects than this lacking an outline, the labels count as boxes


def clean(data: Data, classes: Collection[str]) -> Notes:
    """Returns why objects have no outline, which matters only if outlines are to be learned."""
    bare, classes = Notes(), set(classes)
    for items in data.splits.values():
        had_shapes, overhanging, notes = any(item.shapes for item in items), [], Notes()
        for item in items:
            _check_size(item)
            item.shapes = [s for s in item.shapes if _keep(s, item, classes, notes, bare)]
            item.is_relative = False
            overhanging += [item.path for shape in item.shapes if _overhangs(shape, item)]
        kept = [shape.is_crowd for item in items for shape in item.shapes]
        if had_shapes and not kept:
            reasons = '; '.join(f'{count} {reason}' for reason, count in notes.counts.items())
            raise UsageError(f'{source_of(items)} has no usable box: {reasons}')
        if kept and all(kept):
            raise UsageError(
                f'{source_of(items)} marks every box as iscrowd, ignore or difficult, and such '
                'boxes are neither learned nor scored. Set that to 0 for single objects'
            )
        if len(overhanging) > len(kept) / 4:
            reason = "boxes reach well beyond their image. COCO's are x, y, width, height"
            notes.add(reason, overhanging[0], len(overhanging))
        for reason, count in notes.counts.items():
            data.notes.add(reason, notes.first[reason], count)
    return bare


def has_outlines(data: Data, bare: Notes) -> bool:
    return sum(bare.counts.values()) <= _MOST_BARE * sum(len(item.shapes) for item in data.items)


def drop_bare(data: Data, bare: Notes) -> None:
    if not has_outlines(data, bare):
        reason, count = bare.counts.most_common(1)[0]
        raise UsageError(
            f'this model needs masks, and {count} objects in {data.path} have none: {reason} '
            f'(the first in {bare.first[reason]})'
        )
    for reason, count in bare.counts.items():
        data.notes.add(f'objects left out: {reason}', bare.first[reason], count)
    for item in data.items if bare.counts else ():
        item.shapes = [shape for shape in item.shapes if shape.outline]


def source_of(items: list[Item]) -> object:
    """The one label file, or else the folder of the first."""
    return items[0].source if items[0].source == items[-1].source else items[0].source.parent


def size_fault(item: Item) -> str | None:
    stated = tuple(given or found for given, found in zip(item.stated_size, item.size))
    if stated == item.size:
        return None
    fault = f'gives {item.path} the size {stated}, but it is {item.size}'
    if stated == item.size[::-1]:
        fault += '. Images are turned as their EXIF tag says, and labels must be drawn on them so'
    return fault


def _check_size(item: Item) -> None:
    if fault := size_fault(item):
        raise UsageError(f'{item.source} {fault}')


def _keep(shape: Shape, item: Item, classes: set[str], notes: Notes, bare: Notes) -> bool:
    if shape.name not in classes:
        notes.add(f'objects left out: of the unlisted class {shape.name!r}', item.path)
        return False
    fault = 'is missing'
    if shape.outline:
        try:
            shape.outline = outlines.usable(shape.outline, item.size, item.is_relative)
        except outlines.Unusable as error:
            shape.outline, fault = None, str(error)
    if shape.box and item.is_relative:
        shape.box = tuple(round(value * side, 3) for value, side in zip(shape.box, item.size * 2))
    elif shape.outline and not (shape.box and any(shape.box)):
        shape.box = outlines.bounds(shape.outline, item.size)
    if not shape.box:
        notes.add('objects left out: they have neither box nor outline', item.path)
        return False
    (x, y, w, h), (width, height) = shape.box, item.size
    if not (w >= 1 and h >= 1 and -w < x < width and -h < y < height):
        notes.add('objects left out: under a pixel in size, or outside the image', item.path)
        return False
    if not 0 < shape.area < math.inf:
        shape.area = w * h
    if shape.is_crowd:
        notes.add(CROWDS, item.path)
    if not shape.outline:
        bare.add(f'their outline {fault}', item.path)
    return True


def _overhangs(shape: Shape, item: Item) -> bool:
    x, y, w, h = shape.box or (0, 0, 0, 0)
    return x + 0.9 * w > item.size[0] or y + 0.9 * h > item.size[1]
