"""The caps on how many objects a detector reports, and on how many its metric counts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from mmengine.config import Config, ConfigDict

from ... import log
from ..data.labels import Data
from ..data.registry import SCOPE
from ..iterables import unique
from .lookup import dicts_in, dicts_of_type

_DEFAULT_CAP = 100  # mmdet's on detections, and COCO's on those of one class that count for mAP
_DEFAULT_PROPOSAL_NUMS = (100, 300, 1000)  # of mmdet's CocoMetric
_UNCAPPED_METRIC = f'{SCOPE}.for_mmdet.CocoMetric'


def detection_cap(most_objects: int) -> int:
    """Return one and a half times the most crowded image's objects, rounded up to a hundred."""
    return _DEFAULT_CAP * max(math.ceil(1.5 * most_objects / _DEFAULT_CAP), 1)


def raise_default_caps(cfg: Config, data: Data, splits: Sequence[str]) -> None:
    """Raise the caps of 100 that are too low for the data. Caps that the user chose stay."""
    most = _most_objects(data)
    enough = detection_cap(most)
    for dotted_key, part, key in _low_caps(cfg, most):
        if part[key] == _DEFAULT_CAP and not _query_counts(cfg):  # more than the queries would fail
            part[key] = enough
            log.info(f'An image has {most} objects, so {dotted_key} is {enough}')
    for metric in _capped_metrics(cfg, data, splits):
        if metric.type in ('CocoMetric', 'mmdet.CocoMetric', _UNCAPPED_METRIC):
            metric.type = _UNCAPPED_METRIC
            if enough > _DEFAULT_PROPOSAL_NUMS[-1]:
                metric.setdefault('proposal_nums', (*_DEFAULT_PROPOSAL_NUMS[:-1], enough))


def warn_of_low_caps(cfg: Config, data: Data, splits: Sequence[str]) -> None:
    """Name the caps that are below the objects of the most crowded image."""
    most = _most_objects(data)
    low = [f'num_queries={count}' for count in _query_counts(cfg) if count < most]
    low += [f'{dotted_key}={part[key]}' for dotted_key, part, key in _low_caps(cfg, most)]
    if any(metric.type != _UNCAPPED_METRIC for metric in _capped_metrics(cfg, data, splits)):
        low.append(f"CocoMetric's mAP counts 100 of a class, unlike {_UNCAPPED_METRIC}'s")
    if low:
        listed = '; '.join(unique(low))
        log.warning(f'An image has {most} objects, and these caps will lower the metrics: {listed}')


def _most_objects(data: Data) -> int:
    return max(len(image.single_instances) for image in data.images)


def _query_counts(cfg: Config) -> list[int]:
    return [part['num_queries'] for part in dicts_in(cfg.model) if 'num_queries' in part]


def _low_caps(cfg: Config, most: int) -> Iterator[tuple[str, dict, str]]:
    """Yield each of the model's caps below `most`: its dotted key, its dict, and its key there."""
    test_cfg = cfg.model.get('test_cfg')
    if not isinstance(test_cfg, dict):
        return
    parts = {'': test_cfg, 'rpn.': test_cfg.get('rpn'), 'rcnn.': test_cfg.get('rcnn')}
    for prefix, part in parts.items():
        for key in ('max_per_img', 'max_per_image'):
            if isinstance(part, dict) and key in part and 0 < part[key] < most:
                yield f'model.test_cfg.{prefix}{key}', part, key


def _capped_metrics(cfg: Config, data: Data, splits: Sequence[str]) -> list[ConfigDict]:
    """Return the splits' COCO metrics, if an image has more of one class than mAP counts."""
    for image in data.images:
        counts = Counter(instance.name for instance in image.single_instances)
        if max(counts.values(), default=0) > _DEFAULT_CAP:
            return dicts_of_type([cfg.get(f'{split}_evaluator') for split in splits], 'CocoMetric')
    return []
