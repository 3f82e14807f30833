"""The last lines of a job: the scores, where the files are, and what to run next."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

from ... import log
from .directory import BEST, CURVES, RunDirectory
from .scores import ScoresHook, in_words, main_scores


def typed(path: str | Path) -> str:
    """As a user would give it to a shell."""
    path, here = Path(path).absolute(), Path.cwd()
    text = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return shlex.quote(f'./{text}' if text.startswith('-') else text)


def summarise_training(runner: Any, scores: ScoresHook) -> None:
    run, lines = RunDirectory(runner.work_dir), [f'\nTrained for {runner.iter} steps.']
    if found := scores.best or scores.last:
        kind = 'Best' if scores.best else 'Last'
        lines += [f'{kind} validation, at step {found["step"]}: {in_words(found["scores"])}']
        lines += found['tables']
    weights = run.path / BEST if scores.best else next(iter(run.checkpoints()), None)
    files = dict(Weights=weights, Curves=run.path / CURVES, Log=runner.logger.log_file)
    lines += [f'{name + ":":9}{typed(file)}' for name, file in files.items() if file]
    if weights:
        lines += ['Next:', f'  swin-backbone infer {typed(run.path)} IMAGE_OR_FOLDER']
        lines += [f'  swin-backbone test {typed(run.path)}'] * bool(
            runner.cfg.get('test_dataloader')
        )
    log.info('\n'.join(lines))


def summarise_test(runner: Any, metrics: dict[str, float]) -> None:
    lines = [f'Scores of {runner.cfg.load_from}: {in_words(main_scores(metrics))}']
    lines += getattr(runner.test_loop.evaluator, 'tables', ())
    if runner.logger.log_file:
        lines.append(f'Log: {typed(runner.logger.log_file)}')
    log.info('\n'.join(lines))
