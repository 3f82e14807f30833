"""Reading the data sets that a config states by hand, through their own classes, to check them."""

from __future__ import annotations

import contextlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config, ConfigDict
from mmengine.dataset import BaseDataset
from mmengine.registry import DATASETS

from ...errors import UsageError
from ...files import cache_folder
from ..data.formats import voc
from ..data.holdout import count_copies
from ..data.labels import Data, Item, Notes, Shape
from ..data.scanning import survey
from . import defined_checks as checks
from .image_reader import ImageReader
from .lookup import classes_in, dicts_in, is_segmenter, is_users, leaf_datasets, type_name

Info = dict[str, Any]  # what a data set knows of one image


def read_stated(cfg: Config, split: str) -> Data | None:
    """Return the 'test' split, or 'train' with 'val'. None unless it is a list of local images."""
    splits = [split, 'val'] if split == 'train' and cfg.get('val_dataloader') else [split]
    first = leaf_datasets(cfg[f'{splits[0]}_dataloader'].dataset)[0]
    data = Data(Path(first.get('data_root') or _place(first)), "the config's own", {}, [], Notes())
    data.task = 'semantic' if is_segmenter(cfg) else 'boxes'
    data.mask_lookup = np.arange(256, dtype=np.uint8)
    for split in splits:
        for leaf in leaf_datasets(cfg[f'{split}_dataloader'].dataset):
            places = f'{leaf.get("data_root")} {leaf.get("ann_file")} {leaf.get("data_prefix")}'
            if not leaf.get('backend_args') and '://' not in places:
                if items := _read(cfg, leaf, split, data):
                    data.splits.setdefault(split, []).extend(items)
    if 'train' in data.splits:
        count_copies(data, data.splits['train'])
    return data if splits[0] in data.splits else None


def _place(leaf: ConfigDict) -> Path:
    return Path(leaf.get('data_root') or '', str(leaf.get('ann_file') or ''))


def _read(cfg: Config, leaf: ConfigDict, split: str, data: Data) -> list[Item]:
    where = _place(leaf)
    checks.check_settings(leaf, where, cfg)
    in_files = checks.check_coco(where, leaf, cfg) if type_name(leaf) == 'CocoDataset' else 0
    classes, listed, infos = _build(leaf, where)
    if not infos or not all(isinstance(info.get('img_path'), str) for info in infos):
        return []
    if not any(os.path.exists(info['img_path']) for info in infos):
        raise UsageError(
            f'the image {infos[0]["img_path"]} does not exist, nor any other. {checks.MOVED}'
        )
    data.classes = list(dict.fromkeys([*data.classes, *classes]))
    in_files += sum(voc.objects_in(Path(info['xml_path'])) for info in listed if 'xml_path' in info)
    skipped = in_files - sum(len(info.get('instances', ())) for info in listed)
    reason = 'of an unlisted class, marked ignore, without area, outside the image, or under xmlns'
    data.notes.add(f'objects left out by {type_name(leaf)}: {reason}', where, skipped)
    reason = 'images left out by filter_cfg or indices. filter_empty_gt=False keeps empty ones'
    data.notes.add(reason, where, len(listed) - len(infos))

    loaders = [step for step in dicts_in(leaf.pipeline) if type_name(step) == 'LoadAnnotations']
    usual = {'type', '_scope_', 'reduce_zero_label'}
    has_masks = is_segmenter(cfg) and any(step.keys() <= usual for step in loaders)
    items = [_item(info, where, classes, has_masks) for info in infos]
    reader, by_item = ImageReader(leaf.pipeline), dict(zip(map(id, items), infos))
    own_loader = reader.own_loader and (lambda item: reader.load(item.path, by_item[id(item)]))
    survey(items, own_loader, cache_folder('images'))

    metrics = dicts_in(cfg.get(f'{split}_evaluator'))
    is_scored = any('segm' in metric.get('metric', ()) for metric in metrics)
    needs_outlines = is_scored or any(step.get('with_mask') for step in loaders)
    ignored = {part.get('ignore_index') for part in dicts_in([leaf, cfg.model])}
    for item, info in zip(items, infos):
        checks.check_item(item, info, classes, ignored, data.notes)
        for shape in item.shapes:
            if needs_outlines and type_name(leaf) == 'CocoDataset':
                checks.check_outline(shape.outline, item, data.notes, is_scored)
            shape.outline = None
    if split == 'train':
        checks.check_learnable(items, infos[0], classes, where)
    return items


def _build(leaf: ConfigDict, where: Path) -> tuple[list[str], list[Info], list[Info]]:
    """Return the classes, and the images before and after the data set's filters."""
    with DATASETS.switch_scope_and_registry(leaf.get('_scope_')) as registry:
        kind = registry.get(leaf.type) if isinstance(leaf.type, str) else leaf.type
    if BaseDataset not in getattr(kind, '__mro__', ()) or not leaf.get('pipeline'):
        return [], [], []
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress
            if is_users(kind):  # it may need to be built whole
                dataset = DATASETS.build(leaf)
                infos = [dataset.get_data_info(index) for index in range(len(dataset))]
                listed = dataset.load_data_list()
            else:
                dataset = DATASETS.build(dict(leaf, pipeline=[], lazy_init=True))
                listed = dataset.load_data_list()
                dataset.load_data_list, dataset.serialize_data = lambda: list(listed), False
                dataset.full_init()
                infos = dataset.data_list
    except Exception as error:  # a data set raises whatever its parsing does
        raise UsageError(
            f'{type_name(leaf)} cannot read {where}: {error!r}. {checks.MOVED}'
        ) from error
    if not infos:
        raise UsageError(
            f'the data set in {where} is empty: check its classes, img_suffix and filter_cfg'
        )
    return classes_in(dataset.metainfo), listed, infos


def _item(info: Info, where: Path, classes: list[str], has_masks: bool) -> Item:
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
