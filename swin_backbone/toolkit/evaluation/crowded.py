"""Evaluating masks of thousands of objects, without a bitmap of the whole image for each."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.structures import InstanceData

_MOST_PIXELS = 2**27  # of the bitmaps that exist at once


class CrowdedMasksHook(Hook):
    """While only COCO's metric reads the masks, pastes and encodes many of them in parts."""

    def before_val(self, runner: Runner) -> None:
        self._begin(runner, runner.val_evaluator.metrics)

    def before_test(self, runner: Runner) -> None:
        self._begin(runner, runner.test_evaluator.metrics)

    def after_val(self, runner: Runner) -> None:
        for head, predict_by_feat in self.replaced.items():
            head.predict_by_feat = predict_by_feat

    after_test = after_val

    def _begin(self, runner: Runner, metrics: list[Any]) -> None:
        self.replaced: dict[Any, Callable] = {}  # each head's method, which may be a wrapper
        is_drawn = any(getattr(hook, 'draw', False) for hook in runner.hooks)
        if is_drawn or not all(_is_our_coco_metric(metric) for metric in metrics):
            return
        for head in runner.model.modules():
            if type(head).__name__ == 'FCNMaskHead':
                self.replaced[head] = head.predict_by_feat
                head.predict_by_feat = partial(_predict_in_parts, head.predict_by_feat)


def _is_our_coco_metric(metric: Any) -> bool:
    kind = type(metric)
    return kind.__module__.startswith('swin_backbone.') and kind.__name__.endswith('CocoMetric')


def _predict_in_parts(
    predict_by_feat: Callable,
    mask_preds: Any,
    results_list: list[InstanceData],
    batch_img_metas: list[dict],
    *args: Any,
    **options: Any,
) -> list[InstanceData]:
    """mmdet's `predict_by_feat`, but the masks of a crowded image are RLEs."""
    from mmdet.structures.mask import encode_mask_results

    def predict(logits: Any, objects: InstanceData, image_meta: dict) -> InstanceData:
        return predict_by_feat([logits], [objects], [image_meta], *args, **options)[0]

    results = []
    for logits, objects, image_meta in zip(mask_preds, results_list, batch_img_metas):
        part_size = max(
            _MOST_PIXELS // (image_meta['ori_shape'][0] * image_meta['ori_shape'][1]), 1
        )
        if len(objects) <= part_size:
            results.append(predict(logits, objects, image_meta))
            continue
        parts = []
        for start in range(0, len(objects), part_size):
            rows = slice(start, start + part_size)
            part = predict(logits[rows], objects[rows], image_meta)
            part.masks = encode_mask_results(part.masks.cpu().numpy())
            parts.append(part)
        results.append(InstanceData.cat(parts))
    return results
