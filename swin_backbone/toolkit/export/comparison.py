"""Comparing the metrics and the speed of fp32 and int8, by the config's own evaluator."""

from __future__ import annotations

import copy
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from mmengine.dataset import BaseDataset
from mmengine.evaluator import Evaluator
from mmengine.structures import BaseDataElement, InstanceData, PixelData
from tqdm import tqdm

from ..config.load import scope_of
from ..config.lookup import dicts_in
from ..evaluation.metrics import counting_all
from ..iterables import evenly_spaced
from ..prediction.model import TrainedModel
from ..runtimes import in_onnxruntime
from ..tables import table_text
from ..terminal import log_only
from .accuracy import kept_answers
from .preprocessing import graph_input

MOST_IMAGES = 200
_MAIN_METRICS = ('bbox_mAP', 'segm_mAP', 'mAP', 'mIoU', 'mDice', 'mFscore')
_AGREEMENT = 'agreement'  # the share of the answers that int8 has in common with fp32
_WRITING_OPTIONS = ('outfile_prefix', 'output_dir', 'format_only')


class Comparison(NamedTuple):
    """What fp32 and int8 each give, as a table and as the figures that decide."""

    text: str
    exact: dict[str, float]
    rounded: dict[str, float]


def compare(model: TrainedModel, fp32: bytes, int8: bytes, unlabelled: Sequence[str]) -> Comparison:
    """Return each graph's metrics, time and size. Without a metric, their agreement stands in."""
    graphs = dict(fp32=fp32, int8=int8)
    runtimes = {name: in_onnxruntime(graph) for name, graph in graphs.items()}
    dataset = model.dataset('val') if model.cfg.get('val_evaluator') else None
    evaluators = {name: _evaluator(model, dataset) for name in graphs} if dataset else {}
    indices = evenly_spaced(len(dataset or unlabelled), MOST_IMAGES)
    seconds: dict[str, list[float]] = {name: [] for name in graphs}
    ids, answers = [], np.zeros(2, int)
    for index in tqdm(indices, 'Comparing', leave=False, disable=None):
        sample = dataset[index]['data_samples'] if dataset else BaseDataElement()
        image = graph_input(model, sample.img_path if dataset else unlabelled[index])
        ids.append(sample.get('img_id'))
        outputs = {}
        for name, runtime in runtimes.items():  # in turn, so that all meet the same load
            if not seconds[name]:
                runtime(image)  # the first call allocates
            start = time.perf_counter()
            outputs[name] = runtime(image)
            seconds[name].append(time.perf_counter() - start)
            if dataset:
                evaluators[name].process([_with_prediction(sample, outputs[name])])
        answers += kept_answers(outputs['fp32'], outputs['int8'], model.score_thr)

    exact, rounded = (_metrics(evaluators[name], ids) if dataset else {} for name in graphs)
    has_known_metric = any(value > 0 for value in _main_among(exact).values())
    same, total = answers.tolist()
    if total and not has_known_metric:
        exact[_AGREEMENT], rounded[_AGREEMENT] = 1, same / total
    rows = []
    for (name, graph), metrics in zip(graphs.items(), (exact, rounded)):
        # COCO's evaluator gives no metric to a model that finds nothing.
        figures = [metrics.get(column, 0) for column in exact]
        figures += [1000 * statistics.median(seconds[name]), len(graph) / 1e6]
        rows.append([name, *(f'{figure:#.4g}' for figure in figures)])
    where = f"The config's validation set cannot be opened, so no metric. On {len(indices)} images"
    if dataset:
        where = f'On {len(indices)} of {len(dataset)} validation images'
    table = table_text(['', *exact, 'ms/image', 'MB'], rows)
    deciding = {_AGREEMENT: 1.0} if _AGREEMENT in exact else _main_among(exact)
    return Comparison(f'{where}, in ONNX Runtime on this processor:\n{table}', deciding, rounded)


def _evaluator(model: TrainedModel, dataset: BaseDataset) -> Evaluator:
    settings = copy.deepcopy(model.cfg.val_evaluator)
    for part in dicts_in(settings):
        for option in _WRITING_OPTIONS:  # they would write over the run's own results
            part.pop(option, None)
    with scope_of(model.cfg), log_only():
        evaluator = Evaluator(settings['metrics'] if 'metrics' in settings else settings)
    evaluator.dataset_meta = dataset.metainfo
    return evaluator


def _with_prediction(sample: BaseDataElement, outputs: dict[str, np.ndarray]) -> BaseDataElement:
    tensors = {name: torch.from_numpy(array) for name, array in outputs.items()}
    if 'label_map' in tensors:
        sample.pred_sem_seg = PixelData(data=tensors['label_map'][None])
    else:
        sample.pred_instances = InstanceData(bboxes=tensors.pop('boxes'), **tensors)
    return sample


def _metrics(evaluator: Evaluator, ids: list) -> dict[str, float]:
    """Return the main metrics of the images with these ids, or all if none is a known one."""
    for metric in evaluator.metrics:
        if hasattr(metric, 'img_ids'):  # COCO's would count the images left out as missed
            metric.img_ids = ids
    with log_only():
        values = evaluator.evaluate(len(ids))
    metrics = {key.rpartition('/')[2]: float(value) for key, value in values.items()}
    return _main_among(metrics) or metrics


def _main_among(metrics: dict[str, float]) -> dict[str, float]:
    names = (counting_all(name, metrics) for name in _MAIN_METRICS)
    return {name: metrics[name] for name in names if name in metrics}
