"""mmseg's metric, made to keep each class's values, which it only logs."""

from __future__ import annotations

from mmseg.evaluation import IoUMetric


class ClasswiseIoUMetric(IoUMetric):
    by_class: dict[str, dict[str, float]] = {}  # a metric's name -> a class -> its value

    def compute_metrics(self, results: list) -> dict[str, float]:
        if not self.format_only:
            areas = map(sum, zip(*results))  # intersection, union, predicted, labelled
            per_class = self.total_area_to_metrics(*areas, self.metrics, self.nan_to_num, self.beta)
            self.by_class = {
                name: dict(zip(self.dataset_meta['classes'], (100 * values).tolist()))
                for name, values in per_class.items()
                if name != 'aAcc'
            }
        return super().compute_metrics(results)
