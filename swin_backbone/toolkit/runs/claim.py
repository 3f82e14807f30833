"""Taking a work directory for a run: the only code that moves or replaces a run's files."""

from __future__ import annotations

import filecmp
import math
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mmengine.config import Config
from mmengine.logging import MMLogger

from ... import log
from ...errors import UsageError
from ...files import replacing, replacing_text
from ..config.paths import move_paths, paths_in
from ..config.text import from_text, to_text
from ..data.annotations import AnnotationFiles
from ..data.labels import Data
from ..iterables import unique
from ..terminal import close_log_file
from ..wording import shell_path
from .checkpoints import find_damage
from .directory import BEST, INDEX, POINTER, STOPPED, RunDirectory
from .record import CheckpointRecord, RunIndex


class Claim:
    """A context that locks the directory. If it ends before `begin`, the directory is as it was."""

    def __init__(self, run: RunDirectory, data: Data | None) -> None:
        self.run = run
        self.annotations: Path | None = None  # the folder that this run uses
        images = data.images if data else ()
        self._input_folders = {file.parent for one in images for file in (one.label_file, one.path)}
        self._lock = FileLock(self.run.path / '.lock')
        self._new_folders: list[Path] = []  # which are removed unless the run begins
        self._has_begun = False

    def __enter__(self) -> Claim:
        self.run.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout as error:
            raise UsageError(
                f'another run is training in {self.run.path}. '
                'Wait for it, or give another --work-dir'
            ) from error
        self._earlier_logs = self.run.logs()
        while self.run.path / time.strftime('%Y%m%d_%H%M%S') in self._earlier_logs:
            time.sleep(0.1)  # mmengine names a log by the second, and two runs must not share one
        return self

    def __exit__(self, *error: Any) -> None:
        if not self._has_begun:
            new_logs = [folder for folder in self.run.logs() if folder not in self._earlier_logs]
            own_logs = list(filter(_is_being_logged_to, new_logs))
            if own_logs:
                close_log_file()  # Windows deletes no open file
            for folder in [*self._new_folders, *own_logs]:
                shutil.rmtree(folder, ignore_errors=True)
        self._lock.release()

    def adopt_annotations(self, cfg: Config, written: AnnotationFiles | None) -> None:
        """Give the run its own copy of the annotations that `cfg` reads, unless it has one."""
        if written:
            source: Path | None = written.folder
        else:
            source = (RunDirectory.of_config(cfg.filename) or self.run).annotations
        if source is None or not any(Path(text).is_relative_to(source) for text in paths_in(cfg)):
            return
        own = self.run.annotations
        if own is None or (own != source and not _have_same_files(own, source)):
            own = self._first_free(_numbered('annotations'))  # the user may have such a folder
            self._new_folders.append(own)
            shutil.copytree(source, own)
        move_paths(cfg, source, own)
        self.annotations = own

    def begin(self, cfg: Config, resumed: str | None) -> Path:
        """Set aside what the run would replace, and save its config. Returns that file.

        Args:
            resumed: The checkpoint that the run resumes from.
        """
        self._has_begun = True
        if resumed and self._is_own_checkpoint(resumed):
            return self._begin_again(cfg, resumed)
        # Checkpoints first, so that after a kill none is resumed under another config.
        self._set_aside([*self.run.results(), *self.run.own_files()], cfg, 'the earlier run')
        if resumed:
            self._copy_best(cfg, resumed)
        return self._save(cfg)

    def _begin_again(self, cfg: Config, resumed: str) -> Path:
        """Resume in place. Only later checkpoints, and a config that has changed, are set aside."""
        run, saved = self.run, self.run.config
        replaced = self._checkpoints_after(Path(resumed))
        if run.index is None and (run.path / BEST).exists():  # then the user made it
            replaced.append(run.path / BEST)
        if run.index is None or saved is None or not _holds_config(saved, cfg):
            if saved:
                replaced.append(saved)
            if run.annotations and run.annotations != self.annotations:
                replaced.append(run.annotations)
            saved = None
        self._set_aside(replaced, cfg)
        if os.path.exists(resumed):
            _write(run.path / POINTER, os.path.abspath(resumed))
        return saved or self._save(cfg)

    def _copy_best(self, cfg: Config, resumed: str) -> None:
        """Copy the best weights so far of a run that is resumed in another directory."""
        source = RunDirectory.of_config(cfg.filename)
        if source is None:
            return
        best = source.path / BEST
        if best.is_file() and not find_damage(best) and _step_of(best) <= _step_of(resumed):
            with replacing(self.run.path / BEST) as partial:
                shutil.copyfile(best, partial)

    def _set_aside(self, paths: list[Path], cfg: Config, description: str = '') -> None:
        paths = [path for path in unique(paths) if not _is_being_logged_to(path)]
        if not paths:
            return
        aside = self._first_free(f'earlier-{number}' for number in count(1))
        aside.mkdir()
        for path in paths:
            if path.is_dir() and (path == self.annotations or self._holds_input(path)):
                shutil.copytree(path, aside / path.name)  # this run still reads it
                continue
            if path.suffix == '.pth':
                _follow_checkpoint(cfg, path, aside / path.name)
            shutil.move(path, aside / path.name)
        description = description or ', '.join(path.name for path in paths)
        log.info(f'Set aside in {shell_path(aside)}: {description}')

    def _save(self, cfg: Config) -> Path:
        file = self._first_free(_numbered(Path(cfg.filename).stem, '.py'))
        _write(file, to_text(cfg.to_dict()))
        annotations = self.annotations.name if self.annotations else None
        _write(self.run.path / INDEX, RunIndex(file.name, annotations, cfg.work_dir).to_json())
        return file

    def _is_own_checkpoint(self, location: str) -> bool:
        own_folders = (self.run.path.resolve(), self.run.checkpoint_folder.resolve())
        folder = Path(location).absolute().parent.resolve()
        return location == self.run.pointer or folder in own_folders

    def _holds_input(self, folder: Path) -> bool:
        return any(path.resolve().is_relative_to(folder.resolve()) for path in self._input_folders)

    def _checkpoints_after(self, resumed: Path) -> list[Path]:
        """Return what a run that is resumed from an earlier checkpoint would write over."""
        files = self.run.checkpoints()
        if resumed.name not in [file.name for file in files]:
            return files if resumed.is_file() else []
        numbers = {file.name: number for file, number in self.run.numbered_checkpoints().items()}
        resumed_number = numbers.get(resumed.name, math.inf)
        later = [file for file in files if numbers.get(file.name, 0) > resumed_number]
        if resumed.name == files[0].name and not later:
            return []
        resumed_step = _step_of(resumed)
        for file in (self.run.path / STOPPED, self.run.path / BEST):  # whose names tell no step
            if file.name != resumed.name and file.is_file():
                if find_damage(file) or _step_of(file) > resumed_step:
                    later.append(file)
        return later

    def _first_free(self, names: Iterable[str]) -> Path:
        paths = (self.run.path / name for name in names)
        return next(path for path in paths if not os.path.lexists(path))


def _numbered(stem: str, suffix: str = '') -> Iterator[str]:
    yield stem + suffix
    yield from (f'{stem}-{number}{suffix}' for number in count(2))


def _is_being_logged_to(folder: Path) -> bool:
    return Path(MMLogger.get_current_instance().log_file or '').parent == folder


def _step_of(file: str | Path) -> int:
    return CheckpointRecord.read(file).step


def _follow_checkpoint(cfg: Config, old: Path, new: Path) -> None:
    """Point the config at a moved checkpoint: a run may start from the one that it sets aside."""
    for text in {text for text in paths_in(cfg) if text.endswith(old.name)}:
        if os.path.realpath(os.path.expanduser(text)) == os.path.realpath(old):
            move_paths(cfg, text, new)


def _holds_config(file: Path, cfg: Config) -> bool:
    """Whether the file already holds this config. It then stays, with the user's comments."""
    settings = from_text(file.read_text('utf-8-sig'))
    return settings is not None and to_text(settings) == to_text(cfg.to_dict())


def _have_same_files(first: Path, second: Path) -> bool:
    def names(folder: Path) -> list[Path]:
        return sorted(path.relative_to(folder) for path in folder.rglob('*') if path.is_file())

    return names(first) == names(second) and all(
        filecmp.cmp(first / name, second / name, shallow=False) for name in names(first)
    )


def _write(path: Path, text: str) -> None:
    with replacing_text(path) as stream:
        stream.write(text)
