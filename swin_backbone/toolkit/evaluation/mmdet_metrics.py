"""mmdet's VOC metric, made to keep each class's AP. COCO's is in `data/for_mmdet.py`."""

from __future__ import annotations

from mmdet.evaluation import VOCMetric, eval_map


class ClasswiseVOCMetric(VOCMetric):
    by_class: dict[str, dict[str, float]] = {}  # a metric's name -> a class -> its value

    def compute_metrics(self, results: list) -> dict[str, float]:
        self.by_class = {}
        if self.metric == 'mAP':
            labels, predictions = zip(*results)
            options = dict(eval_mode=self.eval_mode, use_legacy_coordinate=True, logger='silent')
            for iou in self.iou_thrs:
                _, per_class = eval_map(predictions, labels, iou_thr=iou, **options)
                aps = (float(one['ap']) for one in per_class)
                self.by_class[f'AP{100 * iou:.0f}'] = dict(zip(self.dataset_meta['classes'], aps))
        return super().compute_metrics(results)
