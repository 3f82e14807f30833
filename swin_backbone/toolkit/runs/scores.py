"""The scores of each validation, the best checkpoint, and the scores for each class."""

from __future__ import annotations

import logging
import math
import numbers
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.evaluator import Evaluator
from mmengine.hooks import CheckpointHook, Hook
from mmengine.logging import MMLogger

from ... import checkpoint, log
from .directory import BEST
from .terminal import prints_to_log
from .weights import damage

# The endings of the scores that rank checkpoints, in order of preference. Higher is better.
_RANKING = ('PQ', 'segm_mAP', 'bbox_mAP', 'mIoU', 'mDice', 'mFscore', 'mAP', 'AP')
_TITLES = {'Evaluating bbox...': 'Boxes:', 'Evaluating segm...': 'Masks:'}
_MOST_ROWS = 100


class TabulatingEvaluator(Evaluator):
    """Keeps the tables of classes, which OpenMMLab's metrics log and do not return."""

    tables: tuple[str, ...] = ()

    def evaluate(self, size: int) -> dict:
        asked = list(filter(_can_tabulate, self.metrics))
        messages: list[str] = []
        listener = logging.Handler()
        listener.emit = lambda record: messages.append(record.getMessage())  # type: ignore
        logger = MMLogger.get_current_instance()
        logger.addHandler(listener)
        try:
            for metric in asked:
                metric.classwise = True
            with prints_to_log():
                scores = super().evaluate(size)
        finally:
            logger.removeHandler(listener)
            for metric in asked:
                metric.classwise = False
        self.tables = tuple(_tables(messages))
        added = tuple(f'{n}_precision' for metric in asked for n in metric.dataset_meta['classes'])
        return {name: value for name, value in scores.items() if not name.endswith(added)}


def _can_tabulate(metric: Any) -> bool:
    """mmdet would put scores beside the wrong names if the categories were not in order of id."""
    ids = list(getattr(getattr(metric, '_coco_api', None), 'cats', ()))
    return type(metric).__name__ == 'CocoMetric' and not metric.classwise and ids == sorted(ids)


def _tables(messages: list[str]) -> list[str]:
    tables, title = [], ''
    for message in messages:
        title = _TITLES.get(message, title)
        if '\n+-' in message:
            rows = message.strip().splitlines()
            if len(rows) > _MOST_ROWS:
                rows[_MOST_ROWS:] = ['The other classes are in the log']
            tables.append('\n'.join([title, *rows]).strip())
    return tables


def main_scores(metrics: dict[str, Any] | None) -> dict[str, float]:
    """Without those for one size of object, or for one class."""
    return {
        name: float(value)
        for name, value in (metrics or {}).items()
        if isinstance(value, numbers.Real)
        and not name.endswith(('_s', '_m', '_l', 'time', '_precision'))
    }


def in_words(scores: dict[str, float]) -> str:
    return ', '.join(f'{name}: {value:.4g}' for name, value in scores.items()) or 'no scores'


class ScoresHook(Hook):
    """Says what each validation found, and leaves the weights of the best in `best.pth`."""

    def __init__(self) -> None:
        self.best: dict[str, Any] | None = None  # step, name, scores, tables
        self.last: dict[str, Any] | None = None

    def before_train(self, runner: Any) -> None:
        file = Path(runner.work_dir, BEST)
        if is_main_process() and file.is_file():  # it may be newer than what is resumed
            if fault := damage(file):
                log.warning(f'{fault}. The next validation replaces it')
            else:
                self.best = checkpoint.load(file).get('meta', {}).get('validation')

    def after_val_epoch(self, runner: Any, metrics: dict[str, float] | None = None) -> None:
        scores = main_scores(metrics)
        history = runner.message_hub.get_info('score_history', [])  # so it survives a resume
        runner.message_hub.update_info('score_history', [*history, (runner.iter, scores)])
        log.info(f'Validation at step {runner.iter}: {in_words(scores)}')
        tables = list(getattr(runner.val_loop.evaluator, 'tables', ()))
        self.last = dict(step=runner.iter, scores=scores, tables=tables)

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

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if 'validation' in checkpoint['meta']:  # then any `torch.load` opens it
            del checkpoint['message_hub']


def _ranking(saver: Any, metrics: dict[str, float]) -> tuple[str | None, int]:
    """The config's `save_best`, if it has one. The sign is -1 where lower is better."""
    if saver is None:
        return None, 1
    if saver.save_best and saver.key_indicators[0] in metrics:
        return saver.key_indicators[0], -1 if saver.rules[0] == 'less' else 1
    return next((name for end in _RANKING for name in metrics if name.endswith(end)), None), 1
