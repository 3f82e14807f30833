"""The guard that keeps any command from writing over its inputs, or over a run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook

from ...errors import UsageError
from ..config_tree import leaf_datasets
from .directory import RunDirectory

_FILE_KEYS = ('img_path', 'seg_map_path')


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path | str] = ()) -> None:
    """A new file in a run's directory is allowed, but none in its annotations or logs."""
    read = {_identity(path): path for path in inputs}
    read.pop(None, None)

    @cache
    def owner(path: Path) -> Path | None:
        if path == path.parent:
            return None
        return path.parent if path in own_files(path.parent) else owner(path.parent)

    @cache
    def own_files(folder: Path) -> set[Path]:
        return set(RunDirectory(folder).own_files()) if os.access(folder, os.R_OK) else set()

    for output in outputs:
        if (source := read.get(_identity(output))) is not None:
            raise UsageError(
                f'the output {output} is the input {source}, which would be overwritten'
            )
        if run := owner(Path(output).resolve()):
            raise UsageError(f'the output {output} belongs to the run in {run}. Choose another')


class PicturesGuard(Hook):
    """`test` names each file that it writes to `folders` after an image, as labels are named."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self.folders = list(folders)

    def before_test(self, runner: Any) -> None:
        dataset = runner.test_dataloader.dataset
        items = map(dataset.get_data_info, range(len(dataset)))
        files = [Path(item[key]) for item in items for key in _FILE_KEYS if item.get(key)]
        names = {name for file in files for name in (file.name, f'{file.stem}.png')}
        for folder in self.folders:
            check_outputs((folder / name for name in names), files)
            for loader in (runner.cfg[key] for key in runner.cfg if key.endswith('_dataloader')):
                for leaf in leaf_datasets(loader.dataset) if loader else ():
                    prefixes = (leaf.get('data_prefix') or {}).values()
                    check_outputs(
                        [folder], [Path(leaf.get('data_root') or '', p) for p in prefixes]
                    )


def _identity(path: Path | str) -> tuple[int, int] | None:
    """The same through links, and in any case of letters where the file system ignores that."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
