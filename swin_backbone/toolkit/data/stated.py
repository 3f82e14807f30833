"""Reading the data sets that a config states by hand, through their own classes, to check them."""

from __future__ import annotations

import contextlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.dataset import BaseDataset
from mmengine.registry import DATASETS

from ...errors import UsageError
from ..config_tree import dicts_in, is_segmenter, leaf_datasets, type_name
from . import cleaning, masks, outlines
from .folders import some
from .formats import text, voc
from .labels import Data, Item, Notes, Shape
from .reader import ImageReader
from .survey import survey

_USE_DATA = 'Give the folder as --data, which reads or counts these'


def read_stated(cfg: Config, splits: list[str]) -> Data | None:
    """None where no data set is a list of local images."""
    data = Data(Path(), "the config's own", {}, [], Notes())
    data.task = 'semantic' if is_segmenter(cfg) else 'boxes'
    data.mask_lookup = np.arange(256, dtype=np.uint8)
    for split in splits:
        for leaf in leaf_datasets(cfg[f'{split}_dataloader'].dataset):
            where = Path(leaf.get('data_root') or '', str(leaf.get('ann_file') or ''))
            if (
                leaf.get('backend_args')
                or '://' in f'{leaf.get("data_root")}{leaf.get("ann_file")}'
            ):
                continue
            _check_settings(leaf, where, cfg.model)
            if items := _read_leaf(cfg, leaf, where, data, split):
                data.path = (
                    data.path if data.splits else Path(leaf.get('data_root') or where.parent)
                )
                data.splits.setdefault(split, []).extend(items)
    return data if splits[0] in data.splits else None


def _check_settings(leaf: Any, where: Path, model: Any) -> None:
    if (root := leaf.get('data_root')) and not os.path.isdir(root):
        raise UsageError(f'the data folder {root} does not exist. Give yours with --data')
    if isinstance(leaf.get('ann_file'), str) and not where.exists():
        raise UsageError(f'the annotation file {where} does not exist')
    classes = _stated_classes(leaf)
    counts = {part['num_classes'] for part in dicts_in(model) if 'num_classes' in part}
    if classes and counts and len(classes) not in counts and 'language_model' not in model:
        raise UsageError(
            f'the model has num_classes={max(counts)}, but the data set has {len(classes)} '
            f'({some(classes)}). --data and --classes set both'
        )


def _stated_classes(leaf: Any) -> list[str]:
    classes = (leaf.get('metainfo') or {}).get('classes') or ()
    return [classes] if isinstance(classes, str) else list(classes)


def _read_leaf(cfg: Config, leaf: Any, where: Path, data: Data, split: str) -> list[Item]:
    in_file = _count_coco(where, leaf, cfg.model) if type_name(leaf) == 'CocoDataset' else 0
    with DATASETS.switch_scope_and_registry(leaf.get('_scope_')) as registry:
        kind = registry.get(leaf.type) if isinstance(leaf.type, str) else leaf.type
    if not (isinstance(kind, type) and issubclass(kind, BaseDataset) and leaf.get('pipeline')):
        return []
    dataset, listed = _build(leaf, where)
    infos = [dataset.get_data_info(index) for index in range(len(dataset))]
    if not infos:
        raise UsageError(
            f'the data set in {where} is empty: check its classes, img_suffix and filter_cfg'
        )
    if not all(isinstance(info.get('img_path'), str) for info in infos):
        return []
    classes = list(dataset.metainfo.get('classes') or ())
    data.classes = list(dict.fromkeys([*data.classes, *classes]))

    in_file += sum(voc.objects_in(Path(info['xml_path'])) for info in listed if 'xml_path' in info)
    skipped = in_file - sum(len(info.get('instances', ())) for info in listed)
    reason = 'of an unlisted class, marked ignore, under a pixel in size, or outside the image'
    data.notes.add(f'objects left out by {type_name(leaf)}: {reason}', where, skipped)
    reason = 'images left out by filter_cfg or indices. filter_empty_gt=False keeps empty ones'
    data.notes.add(reason, where, len(listed) - len(infos))

    loaders = [step for step in dicts_in(leaf.pipeline) if type_name(step) == 'LoadAnnotations']
    has_masks = is_segmenter(cfg) and any(
        set(s) <= {'type', '_scope_', 'reduce_zero_label'} for s in loaders
    )
    items = [_item(info, where, classes, has_masks) for info in infos]
    reader, by_item = ImageReader(leaf.pipeline), {id(i): info for i, info in zip(items, infos)}
    survey(items, reader.own_loader and (lambda item: reader.load(item.path, by_item[id(item)])))
    needs_outlines = any(step.get('with_mask') for step in dicts_in(cfg.get('train_dataloader')))
    ignored = {
        part['ignore_index'] for part in dicts_in([leaf, cfg.model]) if 'ignore_index' in part
    }
    for item, info in zip(items, infos):
        data.notes.add(
            'images are not of the size that their labels state',
            item.path,
            bool(cleaning.size_fault(item)),
        )
        if item.mask:
            _check_mask(item, info, classes, ignored)
        for shape in item.shapes:
            data.notes.add(cleaning.CROWDS, item.path, shape.is_crowd)
            if needs_outlines and 'Coco' in type_name(leaf) and 'Panoptic' not in type_name(leaf):
                _check_outline(shape, item, data.notes, is_scored=split != 'train')
            shape.outline = None
    if split == 'train':
        _check_learnable(items, infos[0], classes, where)
    return items


def _build(leaf: Any, where: Path) -> tuple[Any, list[dict[str, Any]]]:
    """The data set, and its images before any filter."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress
            dataset = DATASETS.build(dict(leaf, pipeline=[], lazy_init=True))
            listed = dataset.load_data_list()
            dataset.load_data_list, dataset.serialize_data = lambda: list(listed), False
            dataset.full_init()
    except Exception as error:  # the class may be anyone's
        raise UsageError(f'{type_name(leaf)} cannot read {where}: {error!r}') from error
    dataset.get_data_info = dataset.data_list.__getitem__  # without its deep copy
    return dataset, listed


def _item(info: dict[str, Any], where: Path, classes: list[str], has_masks: bool) -> Item:
    shapes = [
        Shape(
            name=classes[label] if (label := entry['bbox_label']) < len(classes) else str(label),
            box=None,
            outline=entry.get('mask'),
            is_crowd=bool(entry.get('ignore_flag')),
        )
        for entry in info.get('instances', ())
        if 'bbox_label' in entry
    ]
    mask = Path(info['seg_map_path']) if has_masks and info.get('seg_map_path') else None
    size = (info.get('width') or 0, info.get('height') or 0)
    return Item(Path(info['img_path']), where, shapes, size, mask=mask)


def _count_coco(file: Path, leaf: Any, model: Any) -> int:
    with text.reading(file, 'COCO'):
        content = text.json_of(file, lambda entry: None if 'image_id' in entry else entry)
        names = [category['name'] for category in content['categories']]
    classes = [] if 'language_model' in model else _stated_classes(leaf)
    if [name for name in names if name in classes] != classes:
        raise UsageError(
            f'the classes {some(classes, 20)} are not those of {file}, in its order: '
            f'{some(names, 20)}'
        )
    return len(content.get('annotations') or ())


def _check_mask(item: Item, info: dict[str, Any], classes: list[str], ignored: set[int]) -> None:
    if not item.is_stock_mask:
        raise UsageError(
            f'mmseg would misread {item.mask}: it is in colour, turned or a JPEG. {_USE_DATA}'
        )
    values = set(item.mask_values)
    if info.get('reduce_zero_label'):
        values = {value - 1 for value in values - {0, masks.IGNORED}}
    item.mask_values = frozenset((info.get('label_map') or {}).get(v, v) for v in values)
    if classes:
        masks.check_values(item, classes, ignored)


def _check_outline(shape: Shape, item: Item, notes: Notes, is_scored: bool) -> None:
    """mmdet skips a bad polygon in training, but nothing mends one for the metric."""
    if not shape.outline:
        raise UsageError(
            f'this model needs masks, and an object of {item.path} in {item.source} has none'
        )
    try:
        if (
            outlines.as_json(outlines.usable(outlines.compact(shape.outline), item.size))
            == shape.outline
        ):
            return
        fault = 'is not a list of flat polygons of three or more points, in pixels'
    except outlines.Unusable as error:
        fault = str(error)
    is_flat = isinstance(shape.outline, list) and all(
        isinstance(p, list) and not (p and isinstance(p[0], list)) for p in shape.outline
    )
    if is_scored or not (is_flat and any(len(p) < 6 or len(p) % 2 for p in shape.outline)):
        raise UsageError(f'in {item.source}, an outline of {item.path} {fault}. {_USE_DATA}')
    notes.add(f'objects lose a polygon, or are left out: their outline {fault}', item.path)


def _check_learnable(items: list[Item], info: Any, classes: list[str], where: Path) -> None:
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
