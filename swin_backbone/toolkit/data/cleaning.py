"""Keeping the objects that can be learned, counting all others, and choosing the task."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import UsageError
from . import outlines
from .labels import IGNORE_LABEL, TASKS, Data, Instance, LabelledImage, labels_path
from .notes import Notes
from .painting import in_painting_order

INSTANCES_OR_BOXES = 'objects'  # in place of a task: 'instances' if there is any outline
CROWDS_NOTE = (
    'objects neither learned nor evaluated: they are marked iscrowd, ignore or difficult. '
    'Set that to 0 for single objects'
)
_NO_OUTLINE = 'their outline is missing'
_MOST_WITHOUT_OUTLINE = 0.1  # if a larger share of the objects lacks one, the labels are boxes


def clean_instances(data: Data, task: str | None) -> Data:
    """Return the data with only the usable objects of its classes, in pixels, and with its task.

    Args:
        task: None lets the labels decide.
    """
    classes = {*data.classes, IGNORE_LABEL} if task == 'semantic' else set(data.classes)
    cleaner = _Cleaner(classes, Notes(data.notes))
    splits = {name: cleaner.clean_split(images) for name, images in data.splits.items()}
    data = replace(data, splits=splits, notes=tuple(cleaner.notes))
    return _with_task(data, task, cleaner.outline_problems)


def size_mismatch(image: LabelledImage) -> str | None:
    """Say how the image's size differs from the one in its label file, if it does."""
    declared = tuple(given or real for given, real in zip(image.declared_size, image.size))
    if declared == image.size:
        return None
    message = f'{image.label_file} gives {image.path} the size {declared}, but it is {image.size}'
    if declared == image.size[::-1]:
        message += '. Check its EXIF rotation: labels must be drawn on the rotated image'
    return message


def _with_task(data: Data, asked: str | None, outline_problems: Notes) -> Data:
    """Choose the task. If it needs outlines, ignore the few objects that have none."""
    total = sum(len(image.instances) for image in data.images)
    without_outline = sum(problem.total for problem in outline_problems)
    has_enough_outlines = without_outline <= _MOST_WITHOUT_OUTLINE * total
    has_any_outline = outline_problems.total(_NO_OUTLINE) < total
    allowed = TASKS if has_enough_outlines else ('boxes', *data.other_tasks)
    if asked == INSTANCES_OR_BOXES:
        task = 'instances' if has_any_outline else 'boxes'
    else:
        task = asked or allowed[0]

    notes = Notes()
    for reason, first, count in outline_problems.most_common():
        if task != 'boxes' and not has_enough_outlines:
            raise UsageError(
                f'this model needs masks, and {count} objects in {data.path} have none: {reason} '
                f'(the first in {first})'
            )
        if task != 'boxes':
            notes.add(f'objects left out: {reason}', first, count)
        elif has_any_outline and not asked:
            notes.add(f'objects make this a set of boxes: {reason}', first, count)
    if task == 'semantic':
        data = in_painting_order(data.map_images(_with_boxes_ignored))
    elif task == 'instances':
        data = data.map_images(_with_boxes_ignored)
    other_tasks = [name for name in allowed if name != task]
    return replace(data, task=task, other_tasks=other_tasks).with_notes(notes)


def _with_boxes_ignored(image: LabelledImage) -> LabelledImage:
    """Make a crowd of each object without an outline, so that it is not learned as background."""
    ignored = []
    for instance in image.instances:
        if instance.box and not instance.outline:
            x, y, w, h = instance.box
            corners = np.clip([[x, y], [x + w, y], [x + w, y + h], [x, y + h]], 0, image.size)
            outline = outlines.compact(corners.tolist())
            ignored.append(instance._replace(outline=outline, is_crowd=True))
    outlined = [instance for instance in image.instances if instance.outline]
    return replace(image, instances=(*ignored, *outlined))  # which are painted over the boxes


class _Cleaner:
    """Brings objects into pixels and completes them. It counts those that cannot be learned."""

    def __init__(self, classes: set[str], notes: Notes) -> None:
        self.classes, self.notes = classes, notes
        self.outline_problems = Notes()  # which matter only if outlines are learned

    def clean_split(self, images: Sequence[LabelledImage]) -> list[LabelledImage]:
        images = [self._clean_image(image) for image in images]
        if not any(image.single_instances for image in images):
            reasons = '; '.join(f'{note.total} {note.reason}' for note in self.notes)
            raise UsageError(f'{labels_path(images)} has no usable box: {reasons}')

        overhanging = [
            image.path for image in images for one in image.instances if _overhangs(one, image)
        ]
        if len(overhanging) > sum(len(image.instances) for image in images) / 4:
            reason = "boxes reach well beyond their image. COCO's are x, y, width, height"
            self.notes.add(reason, overhanging[0], len(overhanging))
        return images

    def _clean_image(self, image: LabelledImage) -> LabelledImage:
        mismatch = size_mismatch(image)
        if mismatch:
            raise UsageError(mismatch)
        cleaned = (self._clean_instance(instance, image) for instance in image.instances)
        kept = tuple(instance for instance in cleaned if instance is not None)
        return replace(image, instances=kept, is_normalised=False)

    def _clean_instance(self, instance: Instance, image: LabelledImage) -> Instance | None:
        if instance.name not in self.classes:
            self.notes.add(f'objects left out: of the unlisted class {instance.name!r}', image.path)
            return None

        outline, outline_problem = None, _NO_OUTLINE
        if instance.outline:
            try:
                outline = outlines.in_pixels(instance.outline, image.size, image.is_normalised)
            except outlines.UnusableOutline as error:
                outline_problem = f'their outline {error}'

        box = instance.box
        if box and image.is_normalised:
            box = tuple(round(value * side, 3) for value, side in zip(box, image.size * 2))
        elif outline and not (box and any(box)):
            box = outlines.bounds(outline, image.size)
        if not box:
            self.notes.add('objects left out: they have neither box nor outline', image.path)
            return None
        (x, y, w, h), (width, height) = box, image.size
        if not (w >= 1 and h >= 1 and -w < x < width and -h < y < height):
            reason = 'objects left out: under a pixel in size, or outside the image'
            self.notes.add(reason, image.path)
            return None

        if instance.is_crowd:
            self.notes.add(CROWDS_NOTE, image.path)
        if outline and not outlines.area(outline, image.size):
            outline, outline_problem = None, 'their outline covers no pixel'
        if not outline:
            self.outline_problems.add(outline_problem, image.path)
        area = instance.area if 0 < instance.area < math.inf else w * h
        return instance._replace(box=box, outline=outline, area=area)


def _overhangs(instance: Instance, image: LabelledImage) -> bool:
    """Whether over a tenth of the box is past the right or bottom edge, as corners would be."""
    (x, y, w, h), (width, height) = instance.box or (0, 0, 0, 0), image.size
    return x + 0.9 * w > width or y + 0.9 * h > height
