"""`--data` and `--classes`: pointing any config's data sets, metrics and heads at a folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.logging import print_log

from ...errors import UsageError
from ..config_tree import dicts_in, is_segmenter, leaf_datasets
from . import boxes, masks
from .folders import some


def retarget(cfg: Config, root: Path, classes: Sequence[str] | None) -> None:
    """Changes `cfg`, and writes the annotations that it then reads into its `work_dir`."""
    if not root.is_dir():
        raise UsageError(f'the data folder {root} does not exist')
    first = cfg.get('train_dataloader') or cfg.test_dataloader
    stated = leaf_datasets(first.dataset)[0].get('metainfo') or {}
    classes = list(classes or stated.get('classes', ()))
    if len(set(classes)) < len(classes):
        raise UsageError(f'--classes names a class twice: {some(classes, 20)}')
    output = Path(cfg.work_dir).absolute() / 'annotations'
    point_at = _point_at_masks if is_segmenter(cfg) else _point_at_boxes
    classes, datasets, evaluators = point_at(cfg, root.absolute(), classes, output)

    metainfo = stated
    if classes != list(stated.get('classes', ())):  # an empty palette is made up to fit
        metainfo = dict(classes=classes, palette=[] if is_segmenter(cfg) else None)
    for split in ('train', 'val', 'test'):
        loader, source = cfg.get(f'{split}_dataloader'), split if split in datasets else 'val'
        if loader is None:
            continue
        leaf, *others = leaf_datasets(loader.dataset)
        if others:
            raise UsageError(f'--data cannot replace the several data sets of {split}_dataloader')
        kept = {key: leaf[key] for key in ('pipeline', 'filter_cfg', 'indices') if key in leaf}
        leaf.clear()
        leaf.update(kept, **datasets[source], metainfo=metainfo, test_mode=split != 'train')
        if split != 'train':
            cfg[f'{split}_evaluator'] = evaluators[source]
    _set_class_count(cfg.model, len(classes))


Targets = tuple[list[str], dict[str, dict[str, Any]], dict[str, dict[str, Any]]]


def _point_at_masks(cfg: Config, root: Path, classes: list[str], output: Path) -> Targets:
    if not 2 <= len(classes) <= masks.IGNORED:
        raise UsageError(
            f'a segmenter needs 2 to {masks.IGNORED} --classes, one for each value in the masks, '
            'from 0 up. The background is a class too'
        )
    datasets = {
        name: dict(
            type='BaseSegDataset',
            ann_file=str(output / f'{name}.txt'),
            img_suffix=masks.write_list(split, classes, output / f'{name}.txt'),
            data_prefix=dict(img_path=str(split.images), seg_map_path=str(split.masks)),
        )
        for name, split in masks.find_splits(root).items()
    }
    for step in _steps(cfg, 'LoadAnnotations'):
        step.pop('reduce_zero_label', None)  # ADE20K's way of ignoring its class 0
    return classes, datasets, dict.fromkeys(datasets, dict(type='IoUMetric'))


def _point_at_boxes(cfg: Config, root: Path, classes: list[str], output: Path) -> Targets:
    splits = boxes.read_splits(root)
    if 'test' in splits and not splits['test'].annotations:
        del splits['test']
    for split in splits.values():
        if not split.annotations:
            raise UsageError(f'{split.source} has no annotations')
    annotated = {annotation['name'] for annotation in splits['train'].annotations}
    available = [name for name in splits['train'].classes if name in annotated]
    classes = classes or available
    if unknown := [name for name in classes if name not in annotated]:
        raise UsageError(
            f'{splits["train"].source} has no boxes of the classes {unknown}. '
            f'Choose --classes from: {some(available, 100)}'
        )

    kept = {
        n: boxes.write_coco(split, classes, output / f'{n}.json') for n, split in splits.items()
    }
    metrics = ['bbox', 'segm'] if _keeps_masks(cfg, splits, kept) else ['bbox']
    files = {name: str(output / f'{name}.json') for name in splits}
    datasets = {
        name: dict(
            type='CocoDataset', ann_file=files[name], data_prefix=dict(img=str(split.folder))
        )
        for name, split in splits.items()
    }
    evaluators = {n: dict(type='CocoMetric', ann_file=files[n], metric=metrics) for n in splits}
    return classes, datasets, evaluators


def _keeps_masks(
    cfg: Config, splits: dict[str, boxes.Split], kept: dict[str, list[dict[str, Any]]]
) -> bool:
    """Whether model and data both have masks. An R-CNN that meets none loses its mask head."""
    loaders = [step for step in _steps(cfg, 'LoadAnnotations') if step.get('with_mask')]
    if not loaders:
        return False
    roi_head = cfg.model.get('roi_head')
    if roi_head and not any(annotation.get('segmentation') for annotation in kept['train']):
        print_log('The data has no masks, so the model trains without its mask head', 'current')
        roi_head.update(mask_head=None, mask_roi_extractor=None)
        for step in loaders:
            step['with_mask'] = False
        return False
    for name, items in kept.items():
        if bare := [item for item in items if not item.get('segmentation')]:
            raise UsageError(
                f'this model needs masks, and {len(bare)} boxes in {splits[name].source} have no '
                f'segmentation, the first in the image with id {bare[0]["image_id"]}'
            )
    return True


def _steps(cfg: Config, kind: str) -> list[dict[str, Any]]:
    parts = [cfg.get(f'{split}_dataloader') for split in ('train', 'val', 'test')]
    return [
        step for step in dicts_in([*parts, cfg.get('tta_pipeline')]) if step.get('type') == kind
    ]


def _set_class_count(model: dict[str, Any], count: int) -> None:
    for part in dicts_in(model):
        for key, value in (
            ('num_classes', count),
            ('num_things_classes', count),
            ('num_stuff_classes', 0),
        ):
            if key in part:
                part[key] = value
        weights = (part.get('loss_cls') or {}).get('class_weight')
        if isinstance(weights, list):  # the MaskFormers', whose last is for "no object"
            part['loss_cls']['class_weight'] = [1.0] * count + weights[-1:]
