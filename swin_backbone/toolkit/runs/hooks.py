"""The hooks that our Runner adds or replaces."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from mmengine.dist import broadcast, is_main_process, master_only
from mmengine.hooks import CheckpointHook, Hook
from torch import nn

from ...files import replacing
from .directory import CURVES, STOPPED
from .weights import reads_classes_as_text, require_same_classes, require_whole_model


class SafeCheckpointHook(CheckpointHook):
    """Deletes an old checkpoint after its successor is written. mmengine's does so before."""

    def _save_checkpoint_with_step(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        with self._deferred_removal():
            super()._save_checkpoint_with_step(runner, *args, **kwargs)
        if self.save_optimizer and is_main_process():
            Path(runner.work_dir, STOPPED).unlink(missing_ok=True)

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
            # A checkpoint that was resumed here may name the best file of another run.
            if os.path.dirname(path) == self.out_dir.rstrip('/'):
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
    """mmengine only warns of a head that stays random, and scores swapped classes."""

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        model = getattr(runner.model, 'module', runner.model)  # within DDP
        require_whole_model(getattr(model, 'module', model), checkpoint, runner.cfg.load_from)
        if not reads_classes_as_text(runner.cfg):
            classes = getattr(runner.test_dataloader.dataset, 'metainfo', {}).get('classes')
            require_same_classes(classes, checkpoint, runner.cfg.load_from)


class CurvesHook(Hook):
    """Leaves `curves.png`. Both histories live in the message hub, so they survive a resume."""

    @master_only
    @rc_context({'text.parse_math': False})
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
        with replacing(Path(runner.work_dir, CURVES)) as partial:
            figure.savefig(partial)
