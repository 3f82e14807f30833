"""Collecting a model's mistakes while `test` runs, and reporting them afterwards."""

from __future__ import annotations

import heapq
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.structures import BaseDataElement

from ... import log
from ...files import replacing
from ..config.image_reader import ImageReader
from ..config.load import scope_of
from ..config.lookup import first_dataset
from ..prediction.pictures import displayable
from ..runs.record import CheckpointRecord
from ..terminal import log_only
from ..wording import shell_path
from . import worst
from .confusion import ConfusionMatrix
from .ground_truth import GroundTruth, from_all_ranks
from .matching import NOTHING, Matches
from .threshold import THRESHOLDS, best_threshold, held_out_f1

_WORST_IMAGES = 6
_MOST_COLUMNS = 12  # of a matrix on the terminal


class _Candidate(NamedTuple):
    """An image that may be among the worst."""

    wrong: float  # a count of objects, or a share of the pixels
    shape: tuple[int, int]
    result: Matches | np.ndarray  # or the labelled and the predicted map, at the size of a panel


class MistakesHook(Hook):
    """Counts which class is taken for which, and keeps the images with the most mistakes."""

    def __init__(self) -> None:
        self._counts: dict[int, np.ndarray] = {}  # for each image, rows for `ConfusionMatrix`
        self._candidates: dict[int, _Candidate] = {}
        self._at_any_threshold: dict[int, Matches] = {}
        self._has_objects = False

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._threshold = CheckpointRecord.of(checkpoint).score_thr

    def before_test(self, runner: Runner) -> None:
        self._truth = GroundTruth(runner.test_dataloader.dataset)

    def after_test_iter(self, runner: Runner, outputs: Any = (), **_: Any) -> None:
        for index, sample in self._truth.indexed(outputs):
            matches = self._truth.match(index, sample, self._threshold)
            if matches:
                self._add_objects(index, matches, sample.ori_shape)
                weakest = self._truth.match(index, sample, THRESHOLDS[0])
                self._at_any_threshold[index] = weakest or matches
            elif 'pred_sem_seg' in sample and 'gt_sem_seg' in sample:
                self._add_pixels(index, sample)
        self._candidates = _worst_of(self._candidates)

    def after_test(self, runner: Runner) -> None:
        self._counts = from_all_ranks(self._counts)
        self._at_any_threshold = from_all_ranks(self._at_any_threshold)
        self._candidates = _worst_of(from_all_ranks(self._candidates))

    def report(self, runner: Runner) -> None:
        """Log the tables, and write the matrix and the picture beside the log."""
        counts = np.concatenate([np.zeros((0, 3), int), *self._counts.values()])
        has_labels = (counts[:, 0] != NOTHING).any()
        if not (is_main_process() and has_labels):
            return
        matrix = ConfusionMatrix(counts, self._truth.classes, self._has_objects)
        if self._has_objects:
            log.info(f'Objects that score above {self._threshold:g}:\n{matrix.rates_text()}')
            images = self._at_any_threshold.values()
            if len(images) > 1 and best_threshold(images) == self._threshold:
                log.info(
                    'That threshold is the best for these very images. With each at the best for '
                    f'the others, the held-out F1 is {held_out_f1(images):.3f}'
                )
        if len(matrix.names) <= _MOST_COLUMNS:
            unit = 'objects' if self._has_objects else 'pixels'
            log.info(f'Confusion matrix, in {unit}:\n{matrix.text()}')
        matrix_file = Path(runner.log_dir, 'confusion.csv')
        matrix.write_csv(matrix_file)
        log.info(f'Matrix: {shell_path(matrix_file)}')
        if self._candidates:
            picture_file = Path(runner.log_dir, 'worst.png')
            self._draw_worst(runner, matrix.classes, picture_file)
            log.info(f'Worst images: {shell_path(picture_file)}')

    def _add_objects(self, index: int, matches: Matches, shape: tuple[int, int]) -> None:
        self._has_objects = True
        labelled, predicted = matches.labelled, matches.predicted
        self._counts[index] = np.c_[labelled, predicted, np.ones_like(predicted)]
        self._candidates[index] = _Candidate((labelled != predicted).sum(), shape, matches)

    def _add_pixels(self, index: int, sample: BaseDataElement) -> None:
        labelled, predicted = _label_map(sample.gt_sem_seg), _label_map(sample.pred_sem_seg)
        if labelled.shape != predicted.shape:  # the pipeline has resized the labels
            return
        is_evaluated = labelled < len(self._truth.classes)
        base = predicted.max() + 1  # a pair of classes is coded as one number
        counts = np.bincount((labelled * base + predicted)[is_evaluated])
        codes = np.flatnonzero(counts)
        self._counts[index] = np.c_[codes // base, codes % base, counts[codes]]
        wrong = (labelled != predicted)[is_evaluated].sum() / max(is_evaluated.sum(), 1)
        maps = [worst.to_panel(x.astype(np.uint16), are_labels=True) for x in (labelled, predicted)]
        self._candidates[index] = _Candidate(wrong, predicted.shape, np.stack(maps))

    def _draw_worst(self, runner: Runner, classes: tuple[str, ...], file: Path) -> None:
        with scope_of(runner.cfg):
            pipeline = first_dataset(runner.cfg, 'test').get('pipeline')
            reader = ImageReader(pipeline or [dict(type='LoadImageFromFile')])
        panels = []
        for index, (wrong, shape, result) in self._candidates.items():
            info = self._truth.dataset.get_data_info(index)
            pixels = reader(reader.load(info['img_path'], info))
            pixels = worst.to_panel(displayable(pixels, is_bgr=True))
            name = '/'.join(Path(info['img_path']).parts[-2:])
            if isinstance(result, Matches):
                panel = worst.object_panel(pixels, result, shape, classes)
                panels.append((f'{name}: {wrong} wrong', panel))
            else:
                titles = f'{name}: labelled', 'predicted', f'{wrong:.1%} wrong'
                panels += zip(titles, worst.label_map_panels(pixels, result[0], result[1], classes))
        with log_only(), replacing(file) as partial:  # matplotlib warns of letters that it lacks
            worst.figure_of(panels, self._has_objects).savefig(partial)


def _label_map(pixel_data: BaseDataElement) -> np.ndarray:
    return pixel_data.values()[0][0].long().cpu().numpy()


def _worst_of(candidates: dict[int, _Candidate]) -> dict[int, _Candidate]:
    indices = heapq.nlargest(_WORST_IMAGES, sorted(candidates), key=lambda i: candidates[i].wrong)
    return {index: candidates[index] for index in indices if candidates[index].wrong}
