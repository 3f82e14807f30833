"""Subclasses of mmdet's classes that lift its limits. Saved configs name them by this path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet import evaluation
from mmdet.models import data_preprocessors

_CLASS_SUFFIX = '_precision'  # of the key under which mmdet returns a class's mAP


class DetDataPreprocessor(data_preprocessors.DetDataPreprocessor):
    """Takes a mean and a std for any number of bands, where mmdet's takes one or three."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], **options: Any) -> None:
        super().__init__(mean=mean[:1], std=std[:1], **options)
        self.mean, self.std = (torch.tensor(values).view(-1, 1, 1) for values in (mean, std))


class ClasswiseCocoMetric(evaluation.CocoMetric):
    """Keeps each class's mAP in `by_class`, where mmdet's only logs it."""

    by_class: dict[str, dict[str, float]] = {}  # a metric's name -> a class -> its value
    metrics: list[str]
    classwise: bool

    def compute_metrics(self, results: list) -> dict[str, float]:
        """Evaluate boxes and masks one at a time, since mmdet gives both the same keys."""
        kinds, wants_classes = list(self.metrics), bool(self.classwise)
        all_values, self.by_class = {}, {}
        try:
            for kind in kinds:
                self.metrics, self.classwise = [kind], True
                values = super().compute_metrics(results)
                class_keys = [key for key in values if key.endswith(_CLASS_SUFFIX)]
                if class_keys:
                    self.by_class[f'{kind}_mAP'] = self._by_class_name(values, class_keys)
                if not wants_classes:
                    values = {key: values[key] for key in values if key not in class_keys}
                all_values.update(values)
        finally:
            self.metrics, self.classwise = kinds, wants_classes
        return all_values

    def _by_class_name(self, values: dict[str, float], keys: list[str]) -> dict[str, float]:
        """pycocotools sorts the categories' ids, and mmdet then names them in unsorted order."""
        names = {id: key.removesuffix(_CLASS_SUFFIX) for id, key in zip(self.cat_ids, keys)}
        return {names[id]: values[key] for id, key in zip(sorted(names), keys)}


class CocoMetric(ClasswiseCocoMetric):
    """Adds an mAP that counts as many detections as the last of `proposal_nums`.

    Its key is such as `bbox_mAP@1000`. COCO's own `bbox_mAP` counts 100 of a class in an image.
    """

    def compute_metrics(self, results: list) -> dict[str, float]:
        values = super().compute_metrics(results)  # whose mAP counts 100, unlike each class's
        suffix = f'@{max(self.proposal_nums)}'
        uncapped = {
            name + suffix: round(float(np.nanmean(list(by_class.values()))), 3)
            for name, by_class in self.by_class.items()
            if name in values
        }
        self.by_class = {name + suffix: by_class for name, by_class in self.by_class.items()}
        return {**uncapped, **values}  # first, which `save_best='auto'` takes
