"""Pointing a config's data sets, metrics and heads at `--data`. Their other settings stay."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS, METRICS

from ... import log
from ..data.annotations import AnnotationFiles
from ..data.labels import Data
from .lookup import (
    class_of,
    dicts_in,
    dicts_of_type,
    is_segmenter,
    is_text_prompted,
    is_user_defined,
    mask_loaders,
    only_dataset,
    parameters_of,
    type_name,
)
from .queries import cap_detections_at_queries
from .text_prompted import prompt_with_classes

_KEYS_OF_THE_OLD_DATA = (
    'type data_root ann_file data_prefix img_suffix seg_map_suffix proposal_file backend_args'
).split()
_METRICS_FOR_ANY_DATA = ('CocoMetric', 'IoUMetric', 'DumpDetResults', 'DumpProposals')


def point_at(cfg: Config, data: Data, annotations: AnnotationFiles, splits: Sequence[str]) -> None:
    """Make the config's `splits` read `annotations`, and give its heads the data's classes."""
    classes = list(data.classes)
    if only_dataset(cfg, splits[0]).get('reduce_zero_label'):
        del classes[0]
    has_masks = data.task == 'instances' and bool(mask_loaders(cfg))
    for split in splits:
        settings = annotations.datasets.get(split) or annotations.datasets['val']
        _point_dataset(cfg, split, settings, classes)
        if split != 'train':
            _point_evaluator(cfg, split, settings['ann_file'], has_masks)
    _fit_label_loading(cfg, data)
    _set_class_count(cfg.model, len(classes))
    cap_detections_at_queries(cfg.model, len(classes))


def _point_dataset(cfg: Config, split: str, settings: dict[str, Any], classes: list[str]) -> None:
    cfg[f'{split}_dataloader'] = copy.deepcopy(cfg[f'{split}_dataloader'])  # val's may be test's
    dataset = only_dataset(cfg, split)
    general = 'BaseSegDataset' if is_segmenter(cfg) else 'CocoDataset'
    general_class = class_of(cfg, DATASETS, general)
    if _reads_any_data(cfg, class_of(cfg, DATASETS, dataset.get('type')), general_class, classes):
        kind, unknown = dataset.type, []
    else:
        known = (*parameters_of(general_class), *_KEYS_OF_THE_OLD_DATA, '_scope_')
        kind, unknown = general, [key for key in dataset if key not in known]
    if unknown:
        log.warning(
            f'{general} replaces {dataset.type} in {split}, and has no {", ".join(unknown)}'
        )
    for key in (*_KEYS_OF_THE_OLD_DATA, *unknown):
        dataset.pop(key, None)

    metainfo = dict(dataset.get('metainfo') or {})
    if classes != list(metainfo.get('classes', ())):
        if len(metainfo.get('palette') or ()) != len(classes):  # the toolbox fills an empty one
            metainfo['palette'] = [] if is_segmenter(cfg) else None
        metainfo['classes'] = classes
    dataset.update(type=kind, **settings, metainfo=metainfo, test_mode=split != 'train')
    if is_text_prompted(cfg):
        prompt_with_classes(cfg[f'{split}_dataloader'].dataset, dataset)


def _reads_any_data(cfg: Config, kind: Any, general: type, classes: list[str]) -> bool:
    """Whether a data set's class can stay: it is the `general` one, or the user's own subclass."""
    is_own_subclass = is_user_defined(kind) and general in getattr(kind, '__mro__', ())
    if kind is not general and not is_own_subclass:
        return False
    if is_segmenter(cfg):  # mmseg renumbers the classes of one that names its own
        return list(kind.METAINFO.get('classes', classes)) == classes
    return True


def _point_evaluator(cfg: Config, split: str, ann_file: str, has_masks: bool) -> None:
    """Point the metrics. One that knows only its own data set gives way to COCO's, or to IoU."""
    key = f'{split}_evaluator'
    general = 'IoUMetric' if is_segmenter(cfg) else 'CocoMetric'
    cfg[key] = copy.deepcopy(cfg.get(key) or dict(type=general))
    metrics = _metrics_of(cfg[key])
    for metric in list(metrics):
        name = type_name(metric)
        if name not in _METRICS_FOR_ANY_DATA:
            if not is_user_defined(class_of(cfg, METRICS, metric.type)):
                log.info(f'{split} is evaluated by {general}, in place of {name}')
                if general in map(type_name, metrics):
                    metrics.remove(metric)
                    continue
                _replace_metric(cfg, metric, general)
        is_coco = type_name(metric) == 'CocoMetric'
        if is_coco or 'ann_file' in metric:
            metric.ann_file = ann_file
        if is_coco:
            asked = metric.get('metric', ['bbox', 'segm'])
            asked = [asked] if isinstance(asked, str) else asked
            metric.metric = [kind for kind in asked if has_masks or kind != 'segm'] or ['bbox']


def _metrics_of(evaluator: Any) -> list[ConfigDict]:
    """Return the list of an evaluator that is a list, a dict with `metrics`, or one metric."""
    metrics = evaluator if isinstance(evaluator, list) else evaluator.get('metrics', evaluator)
    return metrics if isinstance(metrics, list) else [metrics]


def _replace_metric(cfg: Config, metric: ConfigDict, kind: str) -> None:
    kept = set(parameters_of(class_of(cfg, METRICS, kind))) - {'metric', 'iou_thrs'}
    for option in set(metric) - kept:
        del metric[option]
    metric.type = kind
    checkpoint_hook = cfg.get('default_hooks', {}).get('checkpoint') or {}
    if checkpoint_hook.get('save_best'):  # it names a value of the old metric
        checkpoint_hook.update(save_best='auto')


def _fit_label_loading(cfg: Config, data: Data) -> None:
    """Load the kind of labels that the data has. Without outlines, a model loses its mask head."""
    loaders = mask_loaders(cfg)
    if data.task == 'semantic':
        for loader in dicts_of_type(cfg, 'LoadAnnotations'):
            loader.pop('reduce_zero_label', None)  # the data set's own setting decides
    elif data.task == 'instances':
        if any(isinstance(one.outline, dict) for image in data.images for one in image.instances):
            for loader in loaders:  # with poly2mask=False, mmdet ignores every RLE
                loader.pop('poly2mask', None)
    elif loaders:
        log.info('The data has no masks, so the model trains without its mask head')
        cfg.model.roi_head.update(mask_head=None, mask_roi_extractor=None)
        for loader in loaders:
            loader['with_mask'] = False


def _set_class_count(model: ConfigDict, count: int) -> None:
    counts = dict(num_classes=count, num_things_classes=count, num_stuff_classes=0)
    for part in dicts_in(model):
        if 'num_classes' in part and 'out_channels' in part:
            has_one_for_each = part['out_channels'] == part['num_classes']
            has_too_few = part['out_channels'] == 1 and count > 2  # one output serves two classes
            if has_one_for_each or has_too_few:
                part['out_channels'] = count
        part.update({key: value for key, value in counts.items() if key in part})
        for loss in dicts_in([part.get('loss_cls'), part.get('loss_decode')]):
            _fit_class_weights(loss, count, has_no_object=loss is part.get('loss_cls'))


def _fit_class_weights(loss: ConfigDict, count: int, has_no_object: bool) -> None:
    """Reset weights for another number of classes. A classifier's last is for "no object"."""
    weights = loss.get('class_weight')
    if not isinstance(weights, list):
        return
    fitted = [1.0] * count
    if has_no_object:
        fitted += weights[-1:]
    if len(weights) != len(fitted):
        loss['class_weight'] = fitted
        if len(set(weights[:-1])) > 1:
            log.warning(f'class_weight was for other classes, and is now {fitted}')
