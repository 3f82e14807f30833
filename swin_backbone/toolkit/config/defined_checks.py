"""Faults in a data set that a config states by hand. Its files are used as they are, unmended."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from ...errors import UsageError
from ..data import cleaning, masks, outlines
from ..data.folders import some
from ..data.formats import parsing as text
from ..data.labels import Item, Notes
from .lookup import classes_in, dicts_in, reads_classes_as_text

MOVED = 'If the data is elsewhere, give its folder as --data'
_USE_DATA = 'Give the folder as --data, which reads or counts these'


def check_settings(leaf: ConfigDict, where: Path, cfg: Config) -> None:
    """Refuse files that are missing, and heads with another number of classes."""
    if (root := leaf.get('data_root')) and not os.path.isdir(root):
        raise UsageError(f'the data folder {root} does not exist. {MOVED}')
    if isinstance(leaf.get('ann_file'), str) and not where.exists():
        raise UsageError(f'the annotation file {where} does not exist. {MOVED}')
    classes = _classes(leaf, cfg)
    counts = {part['num_classes'] for part in dicts_in(cfg.model) if 'num_classes' in part}
    if classes and counts and len(classes) not in counts:
        raise UsageError(
            f'the model has num_classes={max(counts)}, but the data set has {len(classes)} '
            f'({some(classes)}). --data and --classes set both'
        )


def check_coco(file: Path, leaf: ConfigDict, cfg: Config) -> int:
    """Refuse a file with other classes than the config's. Returns its number of annotations."""
    with text.reading(file, 'COCO'):
        content = text.json_of(file, lambda entry: None if 'category_id' in entry else entry)
        names = [category['name'] for category in content['categories']]
    classes = _classes(leaf, cfg)
    if [name for name in names if name in classes] != classes:
        raise UsageError(
            f'the classes {some(classes, 20)} are not those of {file}, in its order: '
            f'{some(names, 20)}'
        )
    return len(content.get('annotations') or ())


def check_item(item: Item, info: Any, classes: list[str], ignored: set[Any], notes: Notes) -> None:
    """Note an image's doubtful labels, and refuse a mask that mmseg would misread."""
    notes.add(cleaning.CROWDS, item.path, sum(shape.is_crowd for shape in item.shapes))
    if cleaning.size_fault(item):
        notes.add('images are not of the size that their labels state. Are they turned?', item.path)
    if not item.mask:
        return
    if not item.is_stock_mask:
        raise UsageError(f'mmseg would misread {item.mask}: it is RGB, turned or JPEG. {_USE_DATA}')
    values = set(item.mask_values)
    if info.get('reduce_zero_label'):
        values = {value - 1 for value in values - {0, masks.IGNORED}}
    item.mask_values = frozenset((info.get('label_map') or {}).get(v, v) for v in values)
    if classes:
        masks.check_values(item, classes, ignored)


def check_outline(given: Any, item: Item, notes: Notes, is_scored: bool) -> None:
    """Refuse an outline that mmdet would misread, and note one that it skips."""
    if not given:
        raise UsageError(
            f'this model needs masks, and {item.source} has none for an object of {item.path}'
        )
    fault = 'is not a list of flat polygons of three or more points, in pixels'
    try:
        if outlines.as_json(outlines.usable(outlines.compact(given), item.size)) == given:
            return
    except outlines.Unusable as error:
        fault = str(error)
    # mmdet skips a short polygon in training, but nothing does so for the metric.
    is_flat = isinstance(given, list) and all(
        isinstance(part, list) and not any(isinstance(value, list) for value in part)
        for part in given
    )
    has_short = is_flat and any(len(part) < 6 or len(part) % 2 for part in given)
    is_pairs = is_flat and len(given) > 2 and all(len(part) == 2 for part in given)
    if is_scored or is_pairs or not has_short:
        raise UsageError(f'in {item.source}, an outline of {item.path} {fault}. {_USE_DATA}')
    notes.add(f'objects lose a polygon, or are left out: their outline {fault}', item.path)


def check_learnable(items: list[Item], info: Any, classes: list[str], where: Path) -> None:
    """Refuse training data without objects, or with a single class of pixels."""
    if classes and 'instances' in info and not any(item.class_names() for item in items):
        raise UsageError(
            f'{where} has no boxes of the classes {some(classes)}, or only iscrowd ones'
        )
    values = frozenset().union(*(item.mask_values for item in items))
    if items[0].mask and len(values - {masks.IGNORED}) < 2:
        raise UsageError(
            f'the masks of {where} have only the values {sorted(values)}, and {masks.IGNORED} '
            'means "ignore", so there is nothing to learn. --data reads masks of 0 and 255'
        )


def _classes(leaf: ConfigDict, cfg: Config) -> list[str]:
    """Return the stated classes. Empty for text-prompted models, which have no output for each."""
    return [] if reads_classes_as_text(cfg) else classes_in(leaf.get('metainfo'))
