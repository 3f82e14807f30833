"""What each validation does besides mmengine's own: its report, its threshold, and `best.pth`."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from ... import log
from ..evaluation.ground_truth import GroundTruth, from_all_ranks
from ..evaluation.matching import Matches
from ..evaluation.metrics import class_tables, counting_all, main_metrics, metrics_text
from ..evaluation.threshold import THRESHOLDS, best_threshold
from ..runs.checkpoints import find_damage
from ..runs.directory import BEST
from ..runs.record import CheckpointRecord, Validation, is_continued
from .hooks import lr_is_zero

# The endings of the metrics that rank checkpoints, in order of preference. Higher is better.
_RANKING = ('PQ', 'segm_mAP', 'bbox_mAP', 'mIoU', 'mDice', 'mFscore', 'mAP', 'AP')
_HISTORY = 'score_history'  # in the message hub, which checkpoints keep


def validation_history(runner: Runner) -> list[tuple[int, dict[str, float]]]:
    """Return the step and the metrics of each validation, also of those before a resume."""
    return runner.message_hub.get_info(_HISTORY, [])


def first_weights_metrics(runner: Runner) -> dict[str, float] | None:
    """Return the metrics of the weights that a continued run began with. None for other runs."""
    return dict(validation_history(runner)).get(0)


class FirstWeightsHook(Hook):
    """Validates the weights that a continued run begins with. They are its first best."""

    def before_train(self, runner: Runner) -> None:
        is_due = is_continued(runner.cfg) and runner.iter == 0 and not validation_history(runner)
        if is_due and runner.val_loop is not None:
            runner.val_loop.run()


class ValidationHook(Hook):
    """Logs each validation's metrics, and leaves the weights of the best in `best.pth`.

    A detector's file also holds the score threshold that suited those weights.
    """

    def __init__(self) -> None:
        self.best: Validation | None = None
        self.last: Validation | None = None
        self.kept_threshold: float | None = None  # of the first weights, if they cannot change
        self._matches: dict[int, Matches] = {}  # of each image, on this rank

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if lr_is_zero(runner) and not runner.cfg.get('resume'):
            self.kept_threshold = CheckpointRecord.of(checkpoint).score_thr

    def before_train(self, runner: Runner) -> None:
        file = Path(runner.work_dir, BEST)
        if is_main_process() and file.is_file():  # it may be newer than what is resumed
            damage = find_damage(file)
            if damage:
                log.warning(f'{damage}. The next validation replaces it')
            else:
                self.best = CheckpointRecord.read(file).validation

    def before_val(self, runner: Runner) -> None:
        self._truth, self._matches = GroundTruth(runner.val_dataloader.dataset), {}

    def after_val_iter(self, runner: Runner, outputs: Any = (), **_: Any) -> None:
        for index, sample in self._truth.indexed(outputs):
            matches = self._truth.match(index, sample, THRESHOLDS[0])
            if matches:
                self._matches[index] = matches

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        shown = main_metrics(metrics)
        history = [*validation_history(runner), (runner.iter, shown)]
        runner.message_hub.update_info(_HISTORY, history)
        when = f'at step {runner.iter}' if runner.iter else 'of the first weights'
        log.info(f'Validation {when}: {metrics_text(shown)}')
        threshold = self.kept_threshold or best_threshold(from_all_ranks(self._matches).values())
        tables = class_tables(runner.val_loop.evaluator)
        self.last = Validation(runner.iter, shown, tables, threshold)
        if is_main_process():
            self._save_if_best(runner, self.last, metrics or {})

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if CheckpointRecord.of(checkpoint).validation:  # so that any `torch.load` opens best.pth
            del checkpoint['message_hub']

    def _save_if_best(self, runner: Runner, result: Validation, metrics: dict[str, float]) -> None:
        name, sign = _ranking_metric(runner, metrics)
        if name is None or math.isnan(metrics[name]):
            return
        best, value = self.best, float(metrics[name])
        # Format versions 2 and 3 stored `bbox_mAP@1000` as `bbox_mAP`.
        is_comparable = best and counting_all(best.ranking_name or '', metrics) == name
        if best and is_comparable and sign * value < sign * best.ranking_value:
            return
        # A resume from an earlier checkpoint may have set aside a best that beat these.
        if sign * value < sign * (first_weights_metrics(runner) or {}).get(name, value):
            return
        self.best = replace(result, ranking_name=name, ranking_value=value)
        meta = dict(epoch=runner.epoch, iter=runner.iter, **self.best.to_meta())
        runner.save_checkpoint(
            runner.work_dir, BEST, save_optimizer=False, save_param_scheduler=False, meta=meta
        )


def _ranking_metric(runner: Runner, metrics: dict[str, float]) -> tuple[str | None, int]:
    """Return the metric that ranks checkpoints, and its sign: -1 where lower is better."""
    saver = next((hook for hook in runner.hooks if isinstance(hook, CheckpointHook)), None)
    if saver is None:
        return None, 1
    if saver.save_best and saver.key_indicators[0] in metrics:
        return counting_all(saver.key_indicators[0], metrics), -1 if saver.rules[0] == 'less' else 1
    names = (name for end in _RANKING for name in metrics if name.endswith(end))
    return next((counting_all(name, metrics) for name in names), None), 1
