"""The scores of each validation, the best checkpoint, and the scores for each class."""

from __future__ import annotations

import math
import numbers
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.evaluator import Evaluator
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from ... import log
from ...openmmlab.loaders import load
from ..evaluation.matching import THRESHOLDS, Pairs, best_threshold
from ..evaluation.mistakes import Labels, from_all_ranks
from ..runs.checkpoints import damage, score_thr_of
from ..runs.directory import BEST
from ..tables import MOST_ROWS, table_text
from ..terminal import routine
from .class_matching import is_standing_still

# The endings of the scores that rank checkpoints, in order of preference. Higher is better.
_RANKING = ('PQ', 'segm_mAP', 'bbox_mAP', 'mIoU', 'mDice', 'mFscore', 'mAP', 'AP')


class QuietEvaluator(Evaluator):
    """Sends what its metrics print to the log."""

    def evaluate(self, size: int) -> dict:
        with routine():
            return super().evaluate(size)


def class_tables(evaluator: Evaluator) -> list[str]:
    """Return a table of each class's scores, for each metric that keeps them."""
    tables = []
    for columns in filter(None, (getattr(m, 'by_class', None) for m in evaluator.metrics)):
        names = list(next(iter(columns.values())))
        rows = [[name, *(f'{values[name]:.4g}' for values in columns.values())] for name in names]
        tables.append(table_text(['class', *columns], rows[:MOST_ROWS]))
        tables += ['The other classes are in the log'] if rows[MOST_ROWS:] else []
    return tables


def main_scores(metrics: dict[str, Any] | None) -> dict[str, float]:
    """Return the scores, without those for one size of object, or for one class."""
    return {
        name: float(value)
        for name, value in (metrics or {}).items()
        if isinstance(value, numbers.Real)
        and not name.endswith(('_s', '_m', '_l', 'time', '_precision'))
    }


def in_words(scores: dict[str, float]) -> str:
    return ', '.join(f'{name}: {value:.4g}' for name, value in scores.items()) or 'nothing found'


class ScoresHook(Hook):
    """Says what each validation found, and leaves the weights of the best in `best.pth`.

    A detector's file also holds the score threshold that suited those weights.
    """

    def __init__(self) -> None:
        self.best: dict[str, Any] | None = None  # step, name, scores, tables, score_thr
        self.last: dict[str, Any] | None = None
        self.pairs: dict[int, Pairs] = {}
        self.kept_threshold: float | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if is_standing_still(runner) and not runner.cfg.get('resume'):  # it predicts as before
            self.kept_threshold = score_thr_of(checkpoint)

    def before_train(self, runner: Runner) -> None:
        file = Path(runner.work_dir, BEST)
        if is_main_process() and file.is_file():  # it may be newer than what is resumed
            if fault := damage(file):
                log.warning(f'{fault}. The next validation replaces it')
            else:
                self.best = load(file).get('meta', {}).get('validation')

    def before_val(self, runner: Runner) -> None:
        self.labels, self.pairs = Labels(runner.val_dataloader.dataset), {}

    def after_val_iter(self, runner: Runner, outputs: Any = (), **_: Any) -> None:
        for index, sample in self.labels.indexed(outputs):
            if pairs := self.labels.pairs(index, sample, THRESHOLDS[0]):
                self.pairs[index] = pairs

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        scores = main_scores(metrics)
        history = runner.message_hub.get_info('score_history', [])  # so it survives a resume
        runner.message_hub.update_info('score_history', [*history, (runner.iter, scores)])
        log.info(f'Validation at step {runner.iter}: {in_words(scores)}')
        tables = class_tables(runner.val_loop.evaluator)
        threshold = self.kept_threshold or best_threshold(from_all_ranks(self.pairs).values())
        self.last = dict(step=runner.iter, scores=scores, tables=tables, score_thr=threshold)

        saver = next((hook for hook in runner.hooks if isinstance(hook, CheckpointHook)), None)
        name, sign = _ranking(saver, metrics or {})
        if name is None or not is_main_process() or math.isnan(value := (metrics or {})[name]):
            return
        if self.best and self.best['name'] == name and sign * value < sign * self.best['value']:
            return
        self.best = dict(self.last, name=name, value=float(value))
        meta = dict(epoch=runner.epoch, iter=runner.iter, validation=self.best)
        runner.save_checkpoint(
            runner.work_dir, BEST, save_optimizer=False, save_param_scheduler=False, meta=meta
        )

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if 'validation' in checkpoint['meta']:  # then any `torch.load` opens it
            del checkpoint['message_hub']


def _ranking(saver: CheckpointHook | None, metrics: dict[str, float]) -> tuple[str | None, int]:
    """Return the score that ranks checkpoints, and its sign: -1 where lower is better."""
    if saver is None:
        return None, 1
    if saver.save_best and saver.key_indicators[0] in metrics:
        return saver.key_indicators[0], -1 if saver.rules[0] == 'less' else 1
    return next((name for end in _RANKING for name in metrics if name.endswith(end)), None), 1
