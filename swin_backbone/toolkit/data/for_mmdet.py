"""Two of mmdet's classes, each without one limit. Saved configs name them by this module's path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.models import data_preprocessors

from ..evaluation.mmdet_metrics import ClasswiseCocoMetric


class DetDataPreprocessor(data_preprocessors.DetDataPreprocessor):
    """Takes a mean and a deviation for any number of bands, where mmdet's takes one or three."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], **options: Any) -> None:
        super().__init__(mean=mean[:1], std=std[:1], **options)
        self.mean, self.std = (torch.tensor(values).view(-1, 1, 1) for values in (mean, std))


class CocoMetric(ClasswiseCocoMetric):
    """Its mAP counts as many detections as its other scores: the last of `proposal_nums`."""

    def compute_metrics(self, results: list) -> dict[str, float]:
        scores = super().compute_metrics(results)  # whose mAP counts 100, unlike each class's
        for name in scores.keys() & self.by_class.keys():
            scores[name] = round(float(np.nanmean(list(self.by_class[name].values()))), 3)
        return scores
