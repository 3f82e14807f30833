"""mmdet's metrics, made to keep each class's score. They only log it."""

from __future__ import annotations

from mmdet.evaluation import CocoMetric, VOCMetric, eval_map

_SUFFIX = '_precision'  # of the key under which mmdet returns a class's mAP


class ClasswiseCocoMetric(CocoMetric):
    by_class: dict[str, dict[str, float]] = {}  # a score's name -> a class -> its value
    metrics: list[str]
    classwise: bool

    def compute_metrics(self, results: list) -> dict[str, float]:
        """Scores boxes and masks one at a time, since mmdet gives both the same keys."""
        kinds, is_asked = list(self.metrics), bool(self.classwise)
        scores, self.by_class = {}, {}
        try:
            for kind in kinds:
                self.metrics, self.classwise = [kind], True
                found = super().compute_metrics(results)
                keys = [key for key in found if key.endswith(_SUFFIX)]
                # pycocotools sorts the ids, and mmdet then names the scores in the unsorted order.
                names = dict(zip(self.cat_ids, keys))
                pairs = zip(sorted(names), keys)
                values = {names[id].removesuffix(_SUFFIX): found[key] for id, key in pairs}
                self.by_class.update({f'{kind}_mAP': values} if values else {})
                scores.update({k: v for k, v in found.items() if is_asked or k not in keys})
        finally:
            self.metrics, self.classwise = kinds, is_asked
        return scores


class ClasswiseVOCMetric(VOCMetric):
    by_class: dict[str, dict[str, float]] = {}

    def compute_metrics(self, results: list) -> dict[str, float]:
        labels, predictions = zip(*results)
        options = dict(eval_mode=self.eval_mode, use_legacy_coordinate=True, logger='silent')
        self.by_class = {}
        for iou in self.iou_thrs if self.metric == 'mAP' else ():
            _, found = eval_map(predictions, labels, iou_thr=iou, **options)
            values = (float(one['ap']) for one in found)
            self.by_class[f'AP{100 * iou:.0f}'] = dict(zip(self.dataset_meta['classes'], values))
        return super().compute_metrics(results)
