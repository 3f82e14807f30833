"""Taking a work directory for a run: the only code that moves or replaces a run's files."""

from __future__ import annotations

import filecmp
import json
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

from ... import checkpoint, log
from ...errors import UsageError
from ...files import replacing
from ..config import move_paths, paths_in
from .config_text import from_text, to_text
from .directory import BEST, INDEX, POINTER, STOPPED, RunDirectory
from .summary import typed
from .weights import damage


class Claim:
    """A context that locks the directory. If it ends before `begin`, the directory is as it was."""

    def __init__(self, path: str | Path) -> None:
        self.run = RunDirectory(path)
        self.annotations: Path | None = None
        self.inputs: list[Path] = []
        self._lock = FileLock(self.run.path / '.lock')
        self._unfinished: list[Path] = []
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
            logs = [folder for folder in self.run.logs() if folder not in self._earlier_logs]
            for folder in [*self._unfinished, *filter(_is_being_logged_to, logs)]:
                shutil.rmtree(folder, ignore_errors=True)
        self._lock.release()

    def new_annotations(self) -> Path:
        """Under a name that is free, since `annotations` may be the user's, or an earlier run's."""
        self.annotations = self._free(_numbered('annotations'))
        self._unfinished.append(self.annotations)
        return self.annotations

    def settle_annotations(self, cfg: Config) -> None:
        """Once they are written. A run has its own, and keeps those it has if they are the same."""
        new, old = self.annotations, self.run.annotations
        source = RunDirectory.of_config(cfg.filename)
        theirs = source.annotations if source and source.path != self.run.path else None
        if new and theirs and not new.exists() and _is_used(theirs, cfg):
            shutil.copytree(theirs, new)
            move_paths(cfg, theirs, new)
        if new is None or not new.exists():
            self.annotations = old if _is_used(old, cfg) else None
        elif old and _have_same_files(old, new):
            shutil.rmtree(new)
            move_paths(cfg, new, old)
            self.annotations = old

    def begin(self, cfg: Config, resumed: str | None) -> Path:
        """Set aside what the run would replace, and save its config. Returns that file."""
        run, saved = self.run, self.run.config
        if not (resumed and self._holds(resumed)):
            # Checkpoints first, so that after a kill none is resumed under another config.
            self._set_aside([*run.results(), *run.own_files()], cfg, 'the earlier run')
            return self._save(cfg)

        doomed, is_indexed = self._later_than(Path(resumed)), (run.path / INDEX).exists()
        if not is_indexed and (run.path / BEST).exists():  # then the user made it
            doomed.append(run.path / BEST)
        kept = saved if is_indexed and saved and _says(saved, cfg) else None
        if not kept:
            replaced = run.annotations if run.annotations != self.annotations else None
            doomed += filter(None, [saved, replaced])
        self._set_aside(doomed, cfg)
        if os.path.exists(resumed):
            _write(run.path / POINTER, os.path.abspath(resumed))
        return kept or self._save(cfg)

    def _set_aside(self, paths: list[Path], cfg: Config, what: str = '') -> None:
        self._has_begun = True
        paths = [path for path in dict.fromkeys(paths) if not _is_being_logged_to(path)]
        if not paths:
            return
        aside = self._free(f'earlier-{number}' for number in count(1))
        aside.mkdir()
        for path in paths:
            if path.is_dir() and (path == self.annotations or self._holds_input(path)):
                shutil.copytree(path, aside / path.name)
                continue
            if path.suffix == '.pth':
                _follow(cfg, path, aside / path.name)
            shutil.move(path, aside / path.name)
        log.info(f'Set aside in {typed(aside)}: {what or ", ".join(path.name for path in paths)}')

    def _save(self, cfg: Config) -> Path:
        file = self._free(_numbered(Path(cfg.filename).stem, '.py'))
        _write(file, to_text(cfg.to_dict()))
        annotations = self.annotations and self.annotations.name
        index = dict(config=file.name, annotations=annotations, work_dir=cfg.work_dir)
        _write(self.run.path / INDEX, json.dumps(index, indent=2))
        return file

    def _holds(self, location: str) -> bool:
        homes = (self.run.path.resolve(), self.run.checkpoint_folder.resolve())
        return location == self.run.pointer or Path(location).absolute().parent.resolve() in homes

    def _holds_input(self, folder: Path) -> bool:
        return any(path.resolve().is_relative_to(folder.resolve()) for path in self.inputs)

    def _later_than(self, resumed: Path) -> list[Path]:
        """What a run that goes on from an earlier checkpoint would write over."""
        files = self.run.checkpoints()
        names = [file.name for file in files]
        if resumed.name not in names:
            return files if resumed.is_file() else []
        steps = {file.name: step for file, step in self.run.numbered().items()}
        later = [f for f in files if steps.get(f.name, 0) > steps.get(resumed.name, float('inf'))]
        singles = [self.run.path / name for name in (STOPPED, BEST) if name != resumed.name]
        if resumed.name == names[0] and not later:
            return []
        step = _step(resumed)
        return later + [f for f in singles if f.is_file() and (damage(f) or _step(f) > step)]

    def _free(self, names: Iterable[str]) -> Path:
        return next(self.run.path / n for n in names if not os.path.lexists(self.run.path / n))


def _numbered(stem: str, suffix: str = '') -> Iterator[str]:
    yield stem + suffix
    yield from (f'{stem}-{number}{suffix}' for number in count(2))


def _is_being_logged_to(folder: Path) -> bool:
    return Path(MMLogger.get_current_instance().log_file or '').parent == folder


def _step(file: Path) -> int:
    return checkpoint.load(file).get('meta', {}).get('iter', 0)


def _follow(cfg: Config, old: Path, new: Path) -> None:
    """A run may start from the weights of the one that it sets aside."""
    for text in {text for text in paths_in(cfg) if text.endswith(old.name)}:
        if os.path.realpath(os.path.expanduser(text)) == os.path.realpath(old):
            move_paths(cfg, text, new)


def _is_used(folder: Path | None, cfg: Config) -> Any:
    return folder and any(Path(text).is_relative_to(folder) for text in paths_in(cfg))


def _says(file: Path, cfg: Config) -> bool:
    """Then it is left as it is, with any comments that the user has added."""
    settings = from_text(file.read_text('utf-8-sig'))
    return settings is not None and to_text(settings) == to_text(cfg.to_dict())


def _have_same_files(first: Path, second: Path) -> bool:
    def names(folder: Path) -> Iterable[Path]:
        return sorted(path.relative_to(folder) for path in folder.rglob('*') if path.is_file())

    return names(first) == names(second) and all(
        filecmp.cmp(first / name, second / name, shallow=False) for name in names(first)
    )


def _write(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, 'utf-8', 'surrogateescape')
