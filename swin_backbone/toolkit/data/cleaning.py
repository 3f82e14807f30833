"""Keeping the objects that can be learned, counting every other, and choosing the task."""

from __future__ import annotations

import math

from ...errors import UsageError
from . import outlines
from .labels import TASKS, UNSURE, Data, Item, Notes, Shape

OBJECTS = 'objects'  # in place of a task: 'instances' if there are any outlines, else 'boxes'
_MARKED = 'they are marked iscrowd, ignore or difficult. Set that to 0 for single objects'
CROWDS = f'objects neither learned nor scored: {_MARKED}'
_MOST_BARE = 0.1  # with more objects than this lacking an outline, the labels count as boxes


def keep_objects(data: Data, task: str | None) -> None:
    """Keep the usable objects of the data's classes, and set its task if none is given."""
    bare = Notes()  # why objects have no outline, which matters only if outlines are learned
    classes = {*data.classes, UNSURE} if task == 'semantic' else set(data.classes)
    for items in data.splits.values():
        _clean(items, classes, data.notes, bare)
    total = sum(len(item.shapes) for item in data.items)
    has_outlines = sum(bare.counts.values()) <= _MOST_BARE * total
    has_any = bare.counts['their outline is missing'] < total
    offered = TASKS if has_outlines else ('boxes', *data.other_tasks)
    data.task = ('instances' if has_any else 'boxes') if task == OBJECTS else task or offered[0]
    data.other_tasks = [name for name in offered if name != data.task]

    for reason, count in bare.counts.most_common():
        if data.task != 'boxes' and not has_outlines:
            raise UsageError(
                f'this model needs masks, and {count} objects in {data.path} have none: {reason} '
                f'(the first in {bare.first[reason]})'
            )
        if data.task != 'boxes' or (has_any and not task):
            effect = 'left out' if has_outlines else 'make this a set of boxes'
            data.notes.add(f'objects {effect}: {reason}', bare.first[reason], count)
    for item in data.items if data.task != 'boxes' else ():
        item.shapes = [shape for shape in item.shapes if shape.outline]


def source_of(items: list[Item]) -> object:
    """Return the items' one label file, or else the folder of the first."""
    return items[0].source if items[0].source == items[-1].source else items[0].source.parent


def size_fault(item: Item) -> str | None:
    """Say how the image's size differs from the one that its labels state, if it does."""
    stated = tuple(given or found for given, found in zip(item.stated_size, item.size))
    fault = f'gives {item.path} the size {stated}, but it is {item.size}'
    if stated == item.size[::-1]:
        fault += '. Images are turned as their EXIF tag says, and labels must be drawn on them so'
    return None if stated == item.size else fault


def _clean(items: list[Item], classes: set[str], notes: Notes, bare: Notes) -> None:
    overhanging = []
    for item in items:
        if fault := size_fault(item):
            raise UsageError(f'{item.source} {fault}')
        item.shapes = [shape for shape in item.shapes if _keep(shape, item, classes, notes, bare)]
        item.is_relative, (width, height) = False, item.size
        boxes = (shape.box for shape in item.shapes if shape.box)
        overhanging += [item for x, y, w, h in boxes if x + 0.9 * w > width or y + 0.9 * h > height]
    if not any(item.class_names() for item in items):
        reasons = '; '.join(f'{count} {reason}' for reason, count in notes.counts.items())
        raise UsageError(f'{source_of(items)} has no usable box: {reasons}')
    if len(overhanging) > sum(len(item.shapes) for item in items) / 4:
        reason = "boxes reach well beyond their image. COCO's are x, y, width, height"
        notes.add(reason, overhanging[0].path, len(overhanging))


def _keep(shape: Shape, item: Item, classes: set[str], notes: Notes, bare: Notes) -> bool:
    """Bring the shape into pixels and complete it. If it cannot be learned, count it."""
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
    shape.area = shape.area if 0 < shape.area < math.inf else w * h
    notes.add(CROWDS, item.path, shape.is_crowd)
    if shape.outline and not outlines.area(shape.outline, item.size):
        shape.outline, fault = None, 'covers no pixel'
    if not shape.outline:
        bare.add(f'their outline {fault}', item.path)
    return True
