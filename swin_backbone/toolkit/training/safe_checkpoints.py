"""A checkpoint hook with which a run always has a whole checkpoint, whenever it is killed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from ..terminal import log_only


class SafeCheckpointHook(CheckpointHook):
    """Deletes an old checkpoint after its successor is written. mmengine's does so before."""

    def before_train(self, runner: Runner) -> None:
        with log_only():  # it uses a class that mmengine has deprecated
            super().before_train(runner)

    def after_train_iter(self, *args: Any, **kwargs: Any) -> None:
        with self._deferred_removal():
            super().after_train_iter(*args, **kwargs)

    def after_train_epoch(self, runner: Runner) -> None:
        with self._deferred_removal():
            super().after_train_epoch(runner)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        if metrics:  # early in training, a detector may find nothing
            with self._deferred_removal():
                super().after_val_epoch(runner, metrics)

    @contextmanager
    def _deferred_removal(self) -> Iterator[None]:
        backend: Any = self.file_backend  # type: ignore[has-type]
        self.file_backend = deferring = _DeferringBackend(backend)
        try:
            yield
        finally:
            self.file_backend = backend
        for path in deferring.to_remove:
            # A checkpoint that was resumed here may name the best file of another run.
            if os.path.dirname(path) == self.out_dir.rstrip('/'):
                backend.remove(path)


class _DeferringBackend:
    """A file backend that lists what it is told to remove."""

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.to_remove: list[str] = []

    def remove(self, path: str) -> None:
        self.to_remove.append(path)

    def join_path(self, *parts: str) -> str:
        path = self.backend.join_path(*parts)
        if path in self.to_remove:  # the successor has the same name, and replaces it
            self.to_remove.remove(path)
        return path

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)
