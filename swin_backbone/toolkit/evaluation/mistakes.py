"""Where a model is wrong: the threshold that validation chooses, and the report of `test`."""

from __future__ import annotations

import csv
import heapq
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.structures import BaseDataElement, InstanceData

from ... import log
from ...files import replacing
from ..config.image_reader import ImageReader, picture
from ..config.load import scope_of
from ..config.lookup import classes_in, leaf_datasets
from ..prediction.results import from_sample
from ..runs.checkpoints import score_thr_of
from ..runs.directory import shell_path
from ..tables import MOST_ROWS, table_text
from ..terminal import routine
from . import worst
from .matching import Pairs, pair

_WORST = 6  # images in the picture
_MOST_COLUMNS = 12  # of a matrix on the terminal


class Labels:
    """A data set's own record of each image. A test pipeline may load no labels, or resize them."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.classes = tuple(classes_in(getattr(dataset, 'metainfo', None)))
        count = len(dataset) if hasattr(dataset, 'get_data_info') else 0
        self.indices = {dataset.get_data_info(i).get('img_path'): i for i in range(count)}
        if len(self.indices) < count:  # an image has several records, as for several prompts
            self.indices = {}

    def indexed(self, samples: Sequence[Any]) -> Iterator[tuple[int, BaseDataElement]]:
        """The index of each sample's image, with the sample."""
        for sample in samples:
            if isinstance(sample, BaseDataElement) and sample.get('img_path', '') in self.indices:
                yield self.indices[sample.img_path], sample

    def pairs(self, index: int, sample: BaseDataElement, threshold: float) -> Pairs | None:
        """The objects above `threshold`, matched with the labels. None without plain boxes."""
        if 'pred_instances' not in sample:
            return None
        instances = self.dataset.get_data_info(index).get('instances', ())
        if any(len(one.get('bbox', ())) != 4 or 'bbox_label' not in one for one in instances):
            return None
        objects = sample.pred_instances
        if 'bboxes' in objects and objects.bboxes.any():  # then masks need not leave the device
            objects = InstanceData(**{key: objects[key] for key in ('bboxes', 'scores', 'labels')})
        found = BaseDataElement(pred_instances=objects)
        return pair(instances, from_sample(found, self.classes, sample.ori_shape, threshold))


def from_all_ranks(by_image: dict[int, Any]) -> dict[int, Any]:
    """Join what each rank holds. An image that the sampler gave to two ranks counts once."""
    return {index: x for part in all_gather_object(by_image) for index, x in part.items()}


class _Case(NamedTuple):
    """An image that may be among the worst."""

    wrong: float  # a count of objects, or a share of the pixels
    shape: tuple[int, int]
    marks: Pairs | np.ndarray  # or the labelled and the found map, at the size of a panel


class MistakesHook(Hook):
    """Counts what is taken for what while a model is scored, and keeps the worst images."""

    def __init__(self) -> None:
        self.counts: dict[int, np.ndarray] = {}  # for each image, rows of labelled, found, how many
        self.cases: dict[int, _Case] = {}
        self.has_objects = False

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self.threshold = score_thr_of(checkpoint)

    def before_test(self, runner: Runner) -> None:
        self.labels = Labels(runner.test_dataloader.dataset)

    def after_test_iter(self, runner: Runner, outputs: Any = (), **_: Any) -> None:
        for index, sample in self.labels.indexed(outputs):
            if pairs := self.labels.pairs(index, sample, self.threshold):
                self.has_objects = True
                self.counts[index] = np.c_[pairs.labelled, pairs.found, np.ones_like(pairs.found)]
                wrong = (pairs.labelled != pairs.found).sum()
                self.cases[index] = _Case(wrong, sample.ori_shape, pairs)
            elif 'pred_sem_seg' in sample and 'gt_sem_seg' in sample:
                self._add_pixels(index, sample)
        self.cases = _worst_of(self.cases)

    def _add_pixels(self, index: int, sample: BaseDataElement) -> None:
        parts = sample.gt_sem_seg, sample.pred_sem_seg
        labelled, found = (part.values()[0][0].long().cpu().numpy() for part in parts)
        if labelled.shape != found.shape:  # the pipeline has resized the labels
            return
        is_scored, base = labelled < len(self.labels.classes), found.max() + 1
        counts = np.bincount((labelled * base + found)[is_scored])
        codes = np.flatnonzero(counts)
        self.counts[index] = np.c_[codes // base, codes % base, counts[codes]]
        wrong = (labelled != found)[is_scored].sum() / max(is_scored.sum(), 1)
        maps = np.stack([worst.to_panel(x.astype(np.uint16), True) for x in (labelled, found)])
        self.cases[index] = _Case(wrong, found.shape, maps)

    def after_test(self, runner: Runner) -> None:
        self.counts, self.cases = from_all_ranks(self.counts), _worst_of(from_all_ranks(self.cases))

    def report(self, runner: Runner) -> None:
        """Print the tables, and leave the matrix and the picture beside the log."""
        rows = np.concatenate([np.zeros((0, 3), int), *self.counts.values()])
        if not is_main_process() or not (rows[:, 0] >= 0).any():  # a test set may have no labels
            return
        classes = self.labels.classes
        classes += tuple(f'class {i}' for i in range(len(classes), rows[:, :2].max() + 1))
        names = [*classes, *['(nothing)'] * self.has_objects]
        matrix = np.zeros((len(names), len(names)), int)
        np.add.at(matrix, (rows[:, 0], rows[:, 1]), rows[:, 2])
        if self.has_objects:
            log.info(f'Objects that score above {self.threshold:g}:\n{_rates(matrix, classes)}')
        header = ['labelled \\ found', *names]
        body = [[name, *row] for name, row in zip(names, matrix.tolist())]
        if len(names) <= _MOST_COLUMNS:
            unit = 'objects' if self.has_objects else 'pixels'
            log.info(f'Confusion matrix, in {unit}:\n{table_text(header, body)}')
        with replacing(file := Path(runner.log_dir, 'confusion.csv')) as partial:
            with partial.open('w', newline='', encoding='utf-8') as stream:
                csv.writer(stream).writerows([header, *body])
        log.info(f'Matrix: {shell_path(file)}')
        if self.cases:
            self._draw(runner, classes, file := file.with_name('worst.png'))
            log.info(f'Worst images: {shell_path(file)}')

    def _draw(self, runner: Runner, classes: tuple[str, ...], file: Path) -> None:
        with scope_of(runner.cfg):
            steps = leaf_datasets(runner.cfg.test_dataloader.dataset)[0].get('pipeline')
            reader = ImageReader(steps or [dict(type='LoadImageFromFile')])
        panels = []
        for index, (wrong, shape, marks) in self.cases.items():
            info = self.labels.dataset.get_data_info(index)
            pixels = worst.to_panel(picture(reader(reader.load(info['img_path'], info)))[..., ::-1])
            name = '/'.join(Path(info['img_path']).parts[-2:])
            if isinstance(marks, Pairs):
                panels += [(f'{name}: {wrong} wrong', worst.objects(pixels, marks, shape, classes))]
            else:
                titles = f'{name}: labelled', 'found', f'{wrong:.1%} wrong'
                panels += zip(titles, worst.segments(pixels, marks[0], marks[1], classes))
        with routine(), replacing(file) as partial:  # matplotlib warns of letters that it lacks
            worst.sheet(panels, self.has_objects).savefig(partial)


def _worst_of(cases: dict[int, _Case]) -> dict[int, _Case]:
    indices = heapq.nlargest(_WORST, sorted(cases), key=lambda index: cases[index].wrong)
    return {index: cases[index] for index in indices if cases[index].wrong}


def _rates(matrix: np.ndarray, classes: Sequence[str]) -> str:
    """A table of precision, recall and F1, for each class and over all objects."""
    counts = np.c_[matrix.sum(1), matrix.sum(0), matrix.diagonal()][:-1]
    named = [*zip(classes[:MOST_ROWS], counts), ('(all)', counts.sum(0))]
    rows = []
    for name, (labelled, found, right) in named:
        totals = found, labelled, (found + labelled) / 2
        rows.append([name, labelled, found, *(f'{right / n:.3f}' if n else '-' for n in totals)])
    return table_text(['class', 'labelled', 'found', 'precision', 'recall', 'F1'], rows)
