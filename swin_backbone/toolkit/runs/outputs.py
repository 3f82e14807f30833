"""Keeping any command from writing over its inputs, or over a run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ...errors import UsageError
from .directory import RunDirectory


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path | str] = ()) -> None:
    """Refuse an output that is an input, or a run's own file. A new file in a run is allowed."""
    inputs_by_identity = {_identity(path): path for path in inputs}
    inputs_by_identity.pop(None, None)  # those that are no local files

    @cache
    def owner(path: Path) -> Path | None:
        """Return the directory of the run that a path, or a folder above it, belongs to."""
        if path == path.parent:
            return None
        return path.parent if path in own_files(path.parent) else owner(path.parent)

    @cache
    def own_files(folder: Path) -> set[Path]:
        return set(RunDirectory(folder).own_files()) if os.access(folder, os.R_OK) else set()

    for output in outputs:
        source = inputs_by_identity.get(_identity(output))
        if source is not None:
            raise UsageError(
                f'the output {output} is the input {source}, which would be overwritten'
            )
        run = owner(Path(output).resolve())
        if run:
            raise UsageError(f'the output {output} belongs to the run in {run}. Choose another')


def _identity(path: Path | str) -> tuple[int, int] | None:
    """Return what identifies a file, through links and in any case of letters."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
