"""Where a config's settings would lose some of the data, or fail on it in mid-run."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import get_world_size

from ... import log
from ...errors import UsageError
from ..config_tree import dicts_in, leaf_datasets, type_name
from .labels import Data
from .registry import SCOPE

_USUAL_CAP = 100  # mmdet's on detections, and COCO's on those that count for mAP


def count_skipped(cfg: Config, data: Data, is_filtered: bool) -> None:
    """`is_filtered` says that `filter_cfg` and `indices` have had their effect on `data`."""
    dataset = cfg.train_dataloader.dataset
    leaf, key = leaf_datasets(dataset)[0], 'train_dataloader.dataset'
    filters = {} if is_filtered else leaf.get('filter_cfg') or {}
    causes = [f'{key}.filter_cfg.filter_empty_gt=False'] if filters.get('filter_empty_gt') else []
    for step in dicts_in(dataset):
        if type_name(step) == 'RandomCrop' and not step.get('allow_negative_crop'):
            causes.append('allow_negative_crop=True in RandomCrop')
        if type_name(step) == 'FilterAnnotations' and step.get('keep_empty', True):
            causes.append('keep_empty=False in FilterAnnotations')
    remedy = ' and '.join(dict.fromkeys(causes))
    for item in data.splits['train'] if data.task != 'semantic' else ():
        if remedy and not item.shapes:
            reason = f'training images left out: they have no objects. To use them, set {remedy}'
            data.notes.add(reason, item.path)
        elif min(item.size) < filters.get('min_size', 0):
            data.notes.add(f'training images left out: below {key}.filter_cfg.min_size', item.path)
    for split, items in data.splits.items():
        loader = None if is_filtered else cfg.get(f'{split}_dataloader')
        if loader and (indices := leaf_datasets(loader.dataset)[0].get('indices')) is not None:
            kept = abs(indices) if isinstance(indices, int) else len(indices)
            data.notes.add("images left out: by a data set's indices", split, len(items) - kept)


def fit_caps(cfg: Config, data: Data, metrics: list[Any], may_change: bool) -> None:
    """The usual cap of 100 follows the data if it `may_change`. Any other that is low is named."""
    counts = [Counter(s.name for s in item.shapes if not s.is_crowd) for item in data.items]
    most = max(sum(count.values()) for count in counts)
    enough, low = _USUAL_CAP * math.ceil(1.5 * most / _USUAL_CAP), []
    queries = [part['num_queries'] for part in dicts_in(cfg.model) if 'num_queries' in part]
    low += [f'num_queries={count}' for count in queries if count < most]
    testing = cfg.model.get('test_cfg') or {}
    parts = (
        {'': testing, 'rpn.': testing.get('rpn'), 'rcnn.': testing.get('rcnn')}
        if isinstance(testing, dict)
        else {}
    )
    for prefix, part in parts.items():
        for key in ('max_per_img', 'max_per_image'):
            if not isinstance(part, dict) or not 0 < part.get(key, most) < most:
                continue
            if may_change and part[key] == _USUAL_CAP and not queries:
                part[key] = enough
                log.info(
                    f'An image has {most} objects, so model.test_cfg.{prefix}{key} is {enough}'
                )
            else:
                low.append(f'model.test_cfg.{prefix}{key}={part[key]}')

    ours = f'{SCOPE}.for_mmdet.CocoMetric'
    is_crowded = max(max(count.values(), default=0) for count in counts) > _USUAL_CAP
    for metric in metrics:
        if not is_crowded or type_name(metric) != 'CocoMetric':
            continue
        if may_change and metric.type in ('CocoMetric', 'mmdet.CocoMetric', ours):
            metric.type = ours
            if enough > 1000:
                metric.setdefault('proposal_nums', (100, 300, enough))
        elif metric.type != ours:
            low.append(
                f"CocoMetric's mAP counts {_USUAL_CAP} of a class (type={ours!r} has no such cap)"
            )
    if low:
        log.warning(
            f'An image has {most} objects, and these caps will lower the scores: '
            + '; '.join(dict.fromkeys(low))
        )


def check_batch(cfg: Config, images: int) -> None:
    """Pooling a map to 1 x 1 leaves batch norm one value for each image."""
    is_shared = get_world_size() > 1 and get_device() != 'cpu'
    norms = ('BN', 'BN2d') if is_shared else ('BN', 'BN2d', 'SyncBN')
    heads = [
        type_name(head)
        for head in dicts_in(cfg.model)
        if type_name(head).endswith(('UPerHead', 'PSPHead', 'ASPPHead'))
        and 1 in head.get('pool_scales', [1])
        and type_name(head.get('norm_cfg') or {}) in norms
    ]
    loader = cfg.train_dataloader
    if not heads:
        return
    if (batch := loader.get('batch_size', 1)) == 1:
        raise UsageError(
            f'{heads[0]} has batch norm, which needs train_dataloader.batch_size of 2 or more. '
            "Raise it, or give the head norm_cfg=dict(type='GN', num_groups=32)"
        )
    is_by_epoch = type_name(loader.get('sampler') or {}) == 'DefaultSampler'
    is_last_alone = math.ceil(images / get_world_size()) % batch == 1 and images > batch
    if is_by_epoch and is_last_alone and 'batch_sampler' not in loader:
        loader.drop_last = True
        log.info(f"Each epoch's last image is skipped, as {heads[0]} cannot train on one alone")
