"""Two of mmdet's classes, each without one limit. A saved config names them by their full paths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
from mmdet.evaluation.metrics import coco_metric
from mmdet.models import data_preprocessors


class DetDataPreprocessor(data_preprocessors.DetDataPreprocessor):
    """Takes a mean and a deviation for any number of bands, where mmdet's takes one or three."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], **options: Any) -> None:
        super().__init__(mean=mean[:1], std=std[:1], **options)
        self.mean, self.std = (torch.tensor(values).view(-1, 1, 1) for values in (mean, std))


class CocoMetric(coco_metric.CocoMetric):
    """Its mAP counts as many detections as its other scores: the last of `proposal_nums`."""

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        self.use_mp_eval = False
        with mock.patch.object(coco_metric, 'COCOeval', _Uncapped):
            return super().compute_metrics(results)


class _Uncapped(coco_metric.COCOeval):
    def summarize(self) -> None:
        super().summarize()  # which takes the first score at 100 detections, whatever it is told
        precision = self.eval['precision'][:, :, :, 0, -1]  # (IoU, recall, class)
        self.stats[0] = precision[precision > -1].mean() if (precision > -1).any() else -1
