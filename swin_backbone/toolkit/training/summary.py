"""The last lines of a job: its metrics, its files, and what to run next."""

from __future__ import annotations

from mmengine.config import Config
from mmengine.runner import Runner

from ... import log
from ..evaluation.metrics import class_tables, main_metrics, metrics_text
from ..runs.directory import BEST, CURVES, RunDirectory
from ..runs.record import DataRecord
from ..wording import shell_path
from .validation import ValidationHook, first_weights_metrics, validation_history


def summarise_training(runner: Runner, validation: ValidationHook) -> None:
    """Log the best validation, the run's files, and the commands to run next."""
    run, best = RunDirectory(runner.work_dir), validation.best
    lines = [f'\nTrained for {runner.iter} steps.']
    lines += _lines_on_first_weights(runner, validation)
    shown = best or validation.last
    if shown:
        kind = 'Best' if best else 'Last'
        lines.append(f'{kind} validation, at step {shown.step}: {metrics_text(shown.metrics)}')
        lines += [*_lines_on_copies(runner.cfg, 'val'), *shown.class_tables]
    if best and best.score_thr and not validation.kept_threshold:
        lines.append(
            f'Predictions will keep scores above {best.score_thr:g}, which gave the best F1 there'
        )

    weights = run.path / BEST if best else next(iter(run.checkpoints()), None)
    files = dict(Weights=weights, Curves=run.path / CURVES, Log=runner.logger.log_file)
    lines += [f'{name + ":":9}{shell_path(file)}' for name, file in files.items() if file]
    if weights:
        lines += ['Next:', f'  swin-backbone infer {shell_path(run.path)} IMAGE_OR_FOLDER']
        if runner.cfg.get('test_dataloader'):
            lines.append(f'  swin-backbone test {shell_path(run.path)}')
    log.info('\n'.join(lines))


def summarise_test(runner: Runner, metrics: dict[str, float]) -> None:
    """Log the metrics, overall and for each class."""
    lines = [f'Metrics of {runner.cfg.load_from}: {metrics_text(main_metrics(metrics))}']
    lines += [*_lines_on_copies(runner.cfg, 'test'), *class_tables(runner.test_loop.evaluator)]
    if runner.logger.log_file:
        lines.append(f'Log: {shell_path(runner.logger.log_file)}')
    log.info('\n'.join(lines))


def _lines_on_first_weights(runner: Runner, validation: ValidationHook) -> list[str]:
    """Return a continued run's metrics before and after, on the same images."""
    before = first_weights_metrics(runner)
    if before is None:
        return []
    last_step, after = validation_history(runner)[-1]
    lines = [f'Before, with the first weights: {metrics_text(before)}']
    lines.append(f'After, at step {last_step}: {metrics_text(after)}')
    if validation.best and validation.best.step == 0:
        lines.append(
            f'Training did not improve on the first weights, so {BEST} holds those. '
            'Try more --epochs, or a lower --lr'
        )
    return lines


def _lines_on_copies(cfg: Config, split: str) -> list[str]:
    count = DataRecord.of(cfg).copies.get(split)
    if not count:
        return []
    return [f'These metrics are too high: copies of training images are evaluated too ({count})']
