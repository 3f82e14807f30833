"""The hooks that our Runner adds or replaces."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from mmengine.dist import broadcast, master_only
from mmengine.hooks import CheckpointHook, Hook
from torch import nn

from ...files import replacing
from .weights import require_whole_model


class SafeCheckpointHook(CheckpointHook):
    """Deletes an old checkpoint after its successor is written. mmengine's does so before."""

    def _save_checkpoint_with_step(self, *args: Any, **kwargs: Any) -> None:
        with self._deferred_removal():
            super()._save_checkpoint_with_step(*args, **kwargs)

    def _save_best_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with self._deferred_removal():
            super()._save_best_checkpoint(*args, **kwargs)

    @contextmanager
    def _deferred_removal(self) -> Iterator[None]:
        backend: Any = self.file_backend  # type: ignore[has-type]
        self.file_backend = deferring = _Deferring(backend)
        try:
            yield
        finally:
            self.file_backend = backend
        for path in deferring.doomed:
            backend.remove(path)


class _Deferring:
    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.doomed: list[str] = []

    def remove(self, path: str) -> None:
        self.doomed.append(path)

    def join_path(self, *parts: str) -> str:
        path = self.backend.join_path(*parts)
        if path in self.doomed:  # the successor has the same name, and replaces it
            self.doomed.remove(path)
        return path

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)


class SameStatisticsHook(Hook):
    """Without GPUs there is no SyncBN. Gives all ranks the statistics that get saved."""

    def before_val(self, runner: Any) -> None:
        for module in runner.model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                for buffer in module.buffers():
                    broadcast(buffer)

    after_train = before_val


class WholeModelHook(Hook):
    """mmengine only warns of a head that stays random, and then scores it."""

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        model = getattr(runner.model, 'module', runner.model)  # within DDP
        require_whole_model(getattr(model, 'module', model), checkpoint, runner.cfg.load_from)


class CurvesHook(Hook):
    """Leaves `curves.png`. Both histories live in the message hub, so they survive a resume."""

    def after_val_epoch(self, runner: Any, metrics: dict[str, float] | None = None) -> None:
        scores = {
            name: float(value)
            for name, value in (metrics or {}).items()
            if isinstance(value, (int, float, np.number))
            and not name.endswith(('_s', '_m', '_l', 'time'))
        }
        history = runner.message_hub.get_info('score_history', [])
        runner.message_hub.update_info('score_history', [*history, (runner.iter, scores)])

    @master_only
    def after_train(self, runner: Any) -> None:
        figure = Figure(figsize=(11, 4), layout='constrained')
        loss_axes, score_axes = figure.subplots(1, 2)
        loss_axes.set(title='Training loss', xlabel='iteration')
        score_axes.set(title='Validation scores', xlabel='iteration', xlim=(0, runner.iter * 1.05))
        if (losses := runner.message_hub.log_scalars.get('train/loss')) is not None:
            values = losses.data[0]
            runs = np.array_split(np.arange(len(values)), min(len(values), 200))
            first = runner.iter - len(values) + 1
            loss_axes.plot(
                [first + run.mean() for run in runs], [values[run].mean() for run in runs]
            )
        history = runner.message_hub.get_info('score_history', [])
        for name in list(history[-1][1] if history else ())[:10]:
            points = [(step, scores[name]) for step, scores in history if name in scores]
            score_axes.plot(*zip(*points), marker='o', label=name)
            score_axes.legend()
        path = Path(runner.work_dir) / 'curves.png'
        with replacing(path) as partial:
            figure.savefig(partial)
        runner.logger.info(f'Loss and scores are plotted in {path}')
