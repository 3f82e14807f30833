"""Checks on the data sets of any config, so that a fault is named before the first step."""

from __future__ import annotations

import json
import logging
import os
from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from ...errors import UsageError
from ..config_tree import dicts_in, leaf_datasets
from .folders import some
from .masks import check_masks

_SAMPLED_MASKS = 200


def check_config(dataset: dict[str, Any], model: dict[str, Any]) -> None:
    """Before the data set is built."""
    for leaf in leaf_datasets(dataset):
        root, file = leaf.get('data_root') or '', leaf.get('ann_file')
        if leaf.get('backend_args') or '://' in f'{root}{file}':
            continue
        if root and not os.path.isdir(root):
            raise UsageError(f'the data folder {root} does not exist. Give yours with --data')
        if isinstance(file, str) and file and not Path(root, file).exists():
            raise UsageError(f'the annotation file {Path(root, file)} does not exist')
        classes = (leaf.get('metainfo') or {}).get('classes')
        if classes and 'language_model' not in model:
            classes = [classes] if isinstance(classes, str) else list(classes)
            _check_heads(model, classes)
            if str(leaf.get('type')).endswith('CocoDataset') and file:
                _check_categories(Path(root, file), classes)


def check_built(dataset: Any) -> None:
    for inner in getattr(dataset, 'datasets', [getattr(dataset, 'dataset', None)]):
        if inner is not None:
            check_built(inner)
    if not isinstance(dataset, BaseDataset) or getattr(dataset, 'backend_args', None):
        return
    name, classes = dataset.ann_file or dataset.data_root, dataset.metainfo.get('classes', ())
    missing, pairs, labels, has_instances = [], [], set(), False
    for index in range(len(dataset)):
        item = dataset.get_data_info(index)
        image, mask = item.get('img_path'), item.get('seg_map_path')
        if isinstance(image, str) and '://' not in image and not os.path.exists(image):
            missing.append(image)
        has_instances |= 'instances' in item
        counted = [box for box in item.get('instances', ()) if not box.get('ignore_flag')]
        labels |= {box.get('bbox_label') for box in counted}
        if mask and type(dataset).__name__ == 'BaseSegDataset' and not item['reduce_zero_label']:
            pairs.append((Path(image), Path(mask)))
    if missing:
        raise UsageError(f'images that {name} lists do not exist: {some(missing, 3)}')
    if pairs:
        check_masks(pairs[:: len(pairs) // _SAMPLED_MASKS + 1], classes, pairs[0][1].parent)
    if has_instances and not labels and not dataset.test_mode:
        raise UsageError(
            f'{name} has no boxes of the classes {some(classes)}, or only iscrowd ones'
        )
    absent = [kind for label, kind in enumerate(classes) if label not in labels]
    if has_instances and absent:
        print_log(f'{name} has no boxes of the classes {some(absent)}', 'current', logging.WARNING)


def _check_heads(model: dict[str, Any], classes: list[str]) -> None:
    counts = {part['num_classes'] for part in dicts_in(model) if 'num_classes' in part}
    if counts and len(classes) not in counts:
        raise UsageError(
            f'the model has num_classes={max(counts)}, but the data set has {len(classes)} '
            f'({some(classes)}). --data and --classes set both'
        )


def _check_categories(file: Path, classes: list[str]) -> None:
    try:
        names = [category['name'] for category in json.loads(file.read_bytes())['categories']]
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f'{file} is not in COCO format: {error!r}') from error
    if [name for name in names if name in classes] != classes:
        raise UsageError(
            f'the classes {some(classes, 20)} are not those of {file}, in its order: '
            f'{some(names, 20)}'
        )
