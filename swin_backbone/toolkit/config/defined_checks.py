"""Checks of a data set that a config defines. Its files are used as they are, without cleaning."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any

from mmengine.config import Config, ConfigDict

from ...errors import UsageError
from ..data import outlines
from ..data.cleaning import CROWDS_NOTE, size_mismatch
from ..data.formats.parsing import read_json, reading
from ..data.labels import IGNORE_INDEX, LabelledImage
from ..data.mask_values import check_mask_values
from ..data.notes import Notes
from ..wording import short_list
from .lookup import classes_in, dicts_in, is_text_prompted, location_of

IF_MOVED = 'If the data is elsewhere, give its folder as --data'
_USE_DATA = 'Give the folder as --data, which reads or counts these'


def empty_dataset_error(dataset: ConfigDict) -> UsageError:
    return UsageError(
        f'the data set in {location_of(dataset)} is empty: '
        'check its classes, img_suffix and filter_cfg'
    )


def check_settings(cfg: Config, dataset: ConfigDict) -> None:
    """Refuse files that are missing, and heads with another number of classes."""
    root, location = dataset.get('data_root'), location_of(dataset)
    if root and not os.path.isdir(root):
        raise UsageError(f'the data folder {root} does not exist. {IF_MOVED}')
    if isinstance(dataset.get('ann_file'), str) and not location.exists():
        raise UsageError(f'the annotation file {location} does not exist. {IF_MOVED}')
    classes = _output_classes(cfg, dataset)
    counts = {part['num_classes'] for part in dicts_in(cfg.model) if 'num_classes' in part}
    if classes and counts and len(classes) not in counts:
        raise UsageError(
            f'the model has num_classes={max(counts)}, but the data set has {len(classes)} '
            f'({short_list(classes)}). --data and --classes set both'
        )


def check_coco_file(cfg: Config, dataset: ConfigDict) -> int:
    """Refuse a file with other classes than the config's. Returns its number of annotations."""
    file = location_of(dataset)
    with reading(file, 'COCO'):  # the annotations are only counted, so each is dropped at once
        content = read_json(file, lambda entry: None if 'category_id' in entry else entry)
        names = [category['name'] for category in content['categories']]
    classes = _output_classes(cfg, dataset)
    if [name for name in names if name in classes] != classes:
        raise UsageError(
            f'the classes {short_list(classes, 20)} are not those of {file}, in its order: '
            f'{short_list(names, 20)}'
        )
    return len(content.get('annotations') or ())


def check_image(
    image: LabelledImage, classes: list[str], ignored: Collection[Any], notes: Notes
) -> None:
    """Note an image's doubtful labels, and refuse a mask that mmseg would misread."""
    notes.add(CROWDS_NOTE, image.path, len(image.instances) - len(image.single_instances))
    if size_mismatch(image):
        reason = 'images are not of the size that their labels give. Check their EXIF rotation'
        notes.add(reason, image.path)
    if image.mask and not image.mask.is_plain:
        raise UsageError(
            f'mmseg would misread {image.mask.path}: it is RGB, rotated or JPEG, or a TIFF with '
            f'64 bits, "no data" or "white is zero". {_USE_DATA}'
        )
    if image.mask and classes:
        check_mask_values(image.mask, classes, ignored)


def check_outline(given: Any, image: LabelledImage, notes: Notes, is_evaluated: bool) -> None:
    """Refuse an outline that mmdet would misread, and note one that it skips."""
    if not given:
        raise UsageError(
            f'this model needs masks, and {image.label_file} has none for an object of {image.path}'
        )
    try:
        if outlines.as_json(outlines.in_pixels(outlines.compact(given), image.size)) == given:
            return
        problem = 'is not a list of flat polygons of three or more points, in pixels'
    except outlines.UnusableOutline as error:
        problem = str(error)
    # mmdet skips a short polygon in training, but nothing does so for the metric.
    if is_evaluated or not _has_short_polygon(given):
        raise UsageError(
            f'in {image.label_file}, an outline of {image.path} {problem}. {_USE_DATA}'
        )
    notes.add(f'objects lose a polygon, or are left out: their outline {problem}', image.path)


def check_learnable(images: list[LabelledImage], classes: list[str], has_instances: bool) -> None:
    """Refuse training data without objects, or with a single class of pixels."""
    location = images[0].label_file
    if classes and has_instances and not any(image.single_instances for image in images):
        raise UsageError(
            f'{location} has no boxes of the classes {short_list(classes)}, or only iscrowd ones'
        )
    values = {value for image in images if image.mask for value in image.mask.values}
    if images[0].mask and len(values - {IGNORE_INDEX}) < 2:
        raise UsageError(
            f'the masks of {location} have only the values {sorted(values)}, and {IGNORE_INDEX} '
            'means "ignore", so there is nothing to learn. --data reads masks of 0 and 255'
        )


def _has_short_polygon(given: Any) -> bool:
    """Whether these are flat polygons, of which one has too few or an odd number of values."""
    if not isinstance(given, list) or not all(isinstance(part, list) for part in given):
        return False
    is_nested = any(isinstance(value, list) for part in given for value in part)
    is_one_polygon_of_points = len(given) > 2 and all(len(part) == 2 for part in given)
    if is_nested or is_one_polygon_of_points:
        return False
    return any(len(part) < 6 or len(part) % 2 for part in given)


def _output_classes(cfg: Config, dataset: ConfigDict) -> list[str]:
    """Return the classes that have an output each. A text-prompted model has none."""
    return [] if is_text_prompted(cfg) else classes_in(dataset.get('metainfo'))
