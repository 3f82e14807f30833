"""The caps on how many objects a detector reports, and on how many its metric counts."""

from __future__ import annotations

from collections import Counter

from mmengine.config import Config

from ... import log
from ..data.labels import Data
from ..data.registry import SCOPE
from ..recipes.settings import USUAL_CAP, detection_cap
from .lookup import dicts_in, type_name

_UNCAPPED_METRIC = f'{SCOPE}.for_mmdet.CocoMetric'


def set_recipe_caps(cfg: Config, detections: int) -> None:
    """Let a recipe's R-CNN report this many objects, from enough proposals."""
    proposals = max(3 * detections, cfg.model.train_cfg.rpn_proposal.max_per_img)
    cfg.model.test_cfg.rpn.update(nms_pre=2 * proposals, max_per_img=proposals)
    cfg.model.test_cfg.rcnn.max_per_img = detections


def fit_caps(cfg: Config, data: Data, splits: list[str], may_change: bool) -> None:
    """Raise the usual caps of 100 to suit the data if they `may_change`. Name any left too low."""
    counts = [Counter(s.name for s in item.shapes if not s.is_crowd) for item in data.items]
    most = max(sum(count.values()) for count in counts)
    enough = detection_cap(most)
    queries = [part['num_queries'] for part in dicts_in(cfg.model) if 'num_queries' in part]
    low = [f'num_queries={count}' for count in queries if count < most]
    testing = cfg.model.get('test_cfg')
    testing = testing if isinstance(testing, dict) else {}
    for prefix, part in {
        '': testing,
        'rpn.': testing.get('rpn'),
        'rcnn.': testing.get('rcnn'),
    }.items():
        for key in ('max_per_img', 'max_per_image'):
            if not isinstance(part, dict) or not 0 < part.get(key, most) < most:
                continue
            if may_change and part[key] == USUAL_CAP and not queries:
                part[key] = enough
                log.info(
                    f'An image has {most} objects, so model.test_cfg.{prefix}{key} is {enough}'
                )
            else:
                low.append(f'model.test_cfg.{prefix}{key}={part[key]}')

    is_crowded = max(max(count.values(), default=0) for count in counts) > USUAL_CAP
    for metric in dicts_in([cfg.get(f'{split}_evaluator') for split in splits if is_crowded]):
        if may_change and metric.get('type') in (
            'CocoMetric',
            'mmdet.CocoMetric',
            _UNCAPPED_METRIC,
        ):
            metric.type = _UNCAPPED_METRIC
            if enough > 1000:
                metric.setdefault('proposal_nums', (100, 300, enough))
        elif type_name(metric) == 'CocoMetric' and metric.type != _UNCAPPED_METRIC:
            low.append(f"CocoMetric's mAP counts 100 of a class, unlike {_UNCAPPED_METRIC}'s")
    if low:
        listed = '; '.join(dict.fromkeys(low))
        log.warning(f'An image has {most} objects, and these caps will lower the scores: {listed}')
