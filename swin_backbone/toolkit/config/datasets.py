"""Pointing a config's data sets, metrics and heads at other data. Its other settings stay."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS, METRICS

from ... import log
from ..data.annotations import Annotations
from ..data.labels import Data
from .lookup import (
    class_of,
    dicts_in,
    is_segmenter,
    is_users,
    only_dataset,
    parameters_of,
    reads_classes_as_text,
    steps_of,
    type_name,
)

_OF_THE_OLD_DATA = (
    'type data_root ann_file data_prefix img_suffix seg_map_suffix proposal_file backend_args'
).split()
_FOR_ANY_DATA = ('CocoMetric', 'IoUMetric', 'DumpDetResults', 'DumpProposals')


def point_at(cfg: Config, data: Data, annotations: Annotations, splits: list[str]) -> None:
    """Make the config's `splits` read `annotations`, and give its heads their classes."""
    skips_zero = bool(only_dataset(cfg, splits[0]).get('reduce_zero_label'))
    classes, loaders = data.classes[skips_zero:], steps_of(cfg, 'LoadAnnotations')
    has_masks = data.task == 'instances' and any(step.get('with_mask') for step in loaders)
    for split in splits:
        settings = annotations.datasets.get(split) or annotations.datasets['val']
        _point_dataset(cfg, split, settings, classes)
        if split != 'train':
            _point_evaluator(cfg, split, settings['ann_file'], has_masks)
    _fit_label_loading(cfg, data)
    _set_class_count(cfg.model, classes)
    if 'train' in splits and (data.held_out_from or 'held_out_from' in cfg):
        cfg.held_out_from = data.held_out_from


def _point_dataset(cfg: Config, split: str, settings: dict[str, Any], classes: list[str]) -> None:
    cfg[f'{split}_dataloader'] = copy.deepcopy(cfg[f'{split}_dataloader'])  # val's may be test's
    leaf, usual = only_dataset(cfg, split), 'BaseSegDataset' if is_segmenter(cfg) else 'CocoDataset'
    old, base = class_of(cfg, DATASETS, leaf.get('type')), class_of(cfg, DATASETS, usual)
    stays = old is base or (is_users(old) and base in getattr(old, '__mro__', ()))
    if stays and is_segmenter(cfg):  # mmseg renumbers the classes of one that names its own
        stays = list(old.METAINFO.get('classes', classes)) == classes
    kind, taken = leaf.type if stays else usual, parameters_of(base)
    dropped = [k for k in leaf if not stays and k not in (*taken, *_OF_THE_OLD_DATA, '_scope_')]
    if dropped:
        log.warning(f'{usual} replaces {leaf.type} in {split}, and has no {", ".join(dropped)}')
    for key in (*_OF_THE_OLD_DATA, *dropped):
        leaf.pop(key, None)

    metainfo = dict(leaf.get('metainfo') or {})
    if classes != list(metainfo.get('classes', ())):
        if len(metainfo.get('palette') or ()) != len(classes):  # an empty one is made up to fit
            metainfo['palette'] = [] if is_segmenter(cfg) else None
        metainfo['classes'] = classes
    leaf.update(type=kind, **settings, metainfo=metainfo, test_mode=split != 'train')
    if reads_classes_as_text(cfg):  # the classes' names are its prompt
        leaf.setdefault('return_classes', True)


def _point_evaluator(cfg: Config, split: str, ann_file: str, has_masks: bool) -> None:
    """Point the metrics. One that knows only its own data set gives way to COCO's, or to IoU."""
    key, usual = f'{split}_evaluator', 'IoUMetric' if is_segmenter(cfg) else 'CocoMetric'
    cfg[key] = copy.deepcopy(cfg.get(key) or dict(type=usual))
    metrics = cfg[key] if isinstance(cfg[key], list) else cfg[key].get('metrics', cfg[key])
    metrics = metrics if isinstance(metrics, list) else [metrics]
    for metric in list(metrics):
        kind = type_name(metric)
        if kind not in _FOR_ANY_DATA and not is_users(class_of(cfg, METRICS, metric.type)):
            log.info(f'{split} is scored by {usual}, in place of {kind}')
            if usual in map(type_name, metrics):
                metrics.remove(metric)
                continue
            taken = set(parameters_of(class_of(cfg, METRICS, usual))) - {'metric', 'iou_thrs'}
            for option in set(metric) - taken:
                del metric[option]
            metric.type = kind = usual
            if (saving := cfg.get('default_hooks', {}).get('checkpoint') or {}).get('save_best'):
                saving.update(save_best='auto')
        if kind == 'CocoMetric' or 'ann_file' in metric:
            metric.ann_file = ann_file
        if kind == 'CocoMetric':
            asked = metric.get('metric', ['bbox', 'segm'])
            asked = [asked] if isinstance(asked, str) else asked
            metric.metric = [name for name in asked if has_masks or name != 'segm'] or ['bbox']


def _fit_label_loading(cfg: Config, data: Data) -> None:
    """Load the kind of labels that the data has. Without outlines, an R-CNN loses its mask head."""
    loaders = [step for step in steps_of(cfg, 'LoadAnnotations') if step.get('with_mask')]
    if data.task == 'semantic':
        for step in steps_of(cfg, 'LoadAnnotations'):
            step.pop('reduce_zero_label', None)  # the data set's own setting decides
    elif data.task == 'instances':
        if any(isinstance(shape.outline, dict) for item in data.items for shape in item.shapes):
            for step in loaders:  # with poly2mask=False, mmdet ignores every RLE
                step.pop('poly2mask', None)
    elif loaders:
        log.info('The data has no masks, so the model trains without its mask head')
        cfg.model.roi_head.update(mask_head=None, mask_roi_extractor=None)
        for step in loaders:
            step['with_mask'] = False


def _set_class_count(model: ConfigDict, classes: Sequence[str]) -> None:
    count = len(classes)
    counts = dict(num_classes=count, num_things_classes=count, num_stuff_classes=0)
    for part in dicts_in(model):
        widths = (part.get('num_classes'), 1 if count > 2 else -1)  # one output serves two classes
        if 'num_classes' in part and part.get('out_channels', 0) in widths:
            part['out_channels'] = count
        part.update({key: value for key, value in counts.items() if key in part})
        for loss in dicts_in([part.get('loss_cls'), part.get('loss_decode')]):
            weights = loss.get('class_weight')
            if not isinstance(weights, list):
                continue
            # A classifier's last weight is for "no object".
            fitted = [1.0] * count + (weights[-1:] if loss is part.get('loss_cls') else [])
            if len(weights) != len(fitted):
                loss['class_weight'] = fitted
                if len(set(weights[:-1])) > 1:
                    log.warning(f'class_weight was for other classes, and is now {fitted}')
