"""The hooks that our Runner adds or replaces."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import rc_context
from matplotlib.figure import Figure
from mmengine.dist import broadcast, master_only
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from ...files import replacing
from ..acceleration import accelerate_model
from ..runs.directory import CURVES
from ..terminal import routine


class AccelerateHook(Hook):
    """Accelerates the model. The saved config and the checkpoints stay as they are."""

    def before_run(self, runner: Runner) -> None:
        accelerate_model(runner.model, runner.cfg)


class DeterminismHook(Hook):
    """Lets a deterministic run use an operator that has no deterministic version, with a warning.

    On a GPU, torch has none for parts of DINO, Mask2Former and UperNet, and would raise an error.
    """

    def before_run(self, runner: Runner) -> None:
        if not torch.are_deterministic_algorithms_enabled():
            return
        torch.use_deterministic_algorithms(True, warn_only=True)
        os.environ.setdefault('CUBLAS_WORKSPACE_CONFIG', ':4096:8')  # makes cuBLAS deterministic
        if hasattr(torch.utils, 'deterministic'):  # since 2.2, torch fills every new tensor
            torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


class SafeCheckpointHook(CheckpointHook):
    """Deletes an old checkpoint after its successor is written. mmengine's does so before."""

    def before_train(self, runner: Runner) -> None:
        with routine():  # it uses a class that mmengine has deprecated
            super().before_train(runner)

    def after_train_iter(self, *args: Any, **kwargs: Any) -> None:
        with self._deferred_removal():
            super().after_train_iter(*args, **kwargs)

    def after_train_epoch(self, runner: Runner) -> None:
        with self._deferred_removal():
            super().after_train_epoch(runner)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        if metrics:  # a young detector may find nothing
            with self._deferred_removal():
                super().after_val_epoch(runner, metrics)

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
    """A file backend that lists what it is told to remove."""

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
    """Gives all ranks the batch norm statistics that get saved. A CPU has no SyncBN."""

    def before_val(self, runner: Runner) -> None:
        for module in runner.model.modules():
            if hasattr(module, 'running_mean'):
                for buffer in module.buffers():
                    broadcast(buffer)

    after_train = before_val


class CurvesHook(Hook):
    """Leaves `curves.png`. Both histories live in the message hub, so they survive a resume."""

    @master_only
    @rc_context({'text.parse_math': False})
    def after_train(self, runner: Runner) -> None:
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
