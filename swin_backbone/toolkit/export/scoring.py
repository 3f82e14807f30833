"""The score and the speed of ONNX files side by side, by the config's own evaluator."""

from __future__ import annotations

import copy
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import Evaluator
from mmengine.structures import InstanceData, PixelData
from tqdm import tqdm

from ..config.tree import dicts_in
from ..engine.terminal import routine
from ..prediction.datasets import open_dataset, spread
from ..prediction.model import TrainedModel, scope_of
from .preparation import graph_input
from .runtime import Runtime

MOST_IMAGES = 200
_HEADLINES = ('bbox_mAP', 'segm_mAP', 'mAP', 'mIoU', 'mDice', 'mFscore')
_WRITING_OPTIONS = ('outfile_prefix', 'output_dir', 'format_only')

Figures = dict[str, dict[str, float]]  # a file's name -> a figure's name -> its value


def compare(
    model: TrainedModel, runtimes: Mapping[str, Runtime], unlabelled: Sequence[Any]
) -> tuple[Figures, str]:
    """Also says on which images. Without a validation set, only the speed is found."""
    dataset = open_dataset(model.cfg, 'val') if model.cfg.get('val_evaluator') else None
    evaluators = {name: _evaluator(model, dataset) for name in runtimes} if dataset else {}
    indices = spread(len(dataset or unlabelled), MOST_IMAGES)
    seconds: dict[str, list[float]] = {name: [] for name in runtimes}
    ids = []
    for index in tqdm(indices, 'Comparing', leave=False, disable=None):
        sample: Any = dataset[index]['data_samples'] if dataset else None
        image = graph_input(model, sample.img_path if dataset else unlabelled[index])
        ids.append(sample.get('img_id') if dataset else None)
        for name, runtime in runtimes.items():  # in turn, so that both meet the same load
            if not seconds[name]:
                runtime(image)  # the first call allocates
            start = time.perf_counter()
            found = runtime(image)
            seconds[name].append(time.perf_counter() - start)
            if dataset:
                evaluators[name].process([_with_prediction(sample, found)])

    figures = {name: _scores(evaluators[name], ids) if dataset else {} for name in runtimes}
    for name, times in seconds.items():
        figures[name]['ms/image'] = 1000 * statistics.median(times)
    if dataset:
        return figures, f'On {len(indices)} of {len(dataset)} validation images'
    return (
        figures,
        f"The config's validation set cannot be opened, so no score. On {len(indices)} images",
    )


def _evaluator(model: TrainedModel, dataset: Any) -> Evaluator:
    settings = copy.deepcopy(model.cfg.val_evaluator)
    for part in dicts_in(settings):
        for option in _WRITING_OPTIONS:  # they would write over the run's own results
            part.pop(option, None)
    with scope_of(model.cfg), routine():
        evaluator = Evaluator(settings['metrics'] if 'metrics' in settings else settings)
    evaluator.dataset_meta = dataset.metainfo
    return evaluator


def _with_prediction(sample: Any, found: dict[str, np.ndarray]) -> Any:
    tensors = {name: torch.from_numpy(array) for name, array in found.items()}
    if 'label_map' in tensors:
        sample.pred_sem_seg = PixelData(data=tensors['label_map'][None])
    else:
        sample.pred_instances = InstanceData(bboxes=tensors.pop('boxes'), **tensors)
    return sample


def _scores(evaluator: Evaluator, ids: list[Any]) -> dict[str, float]:
    for metric in evaluator.metrics:
        if hasattr(metric, 'img_ids'):  # COCO's would count the images left out as missed
            metric.img_ids = ids
    with routine():
        found = evaluator.evaluate(len(ids))
    scores = {key.rpartition('/')[2]: float(value) for key, value in found.items()}
    return {name: scores[name] for name in _HEADLINES if name in scores} or scores
