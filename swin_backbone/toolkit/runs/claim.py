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

from ... import log
from ...errors import UsageError
from ...files import replacing
from ...openmmlab.loaders import load
from ..config.paths import move_paths, paths_in
from ..config.text import from_text, to_text
from ..data.annotations import Annotations
from ..data.labels import Data
from .checkpoints import damage
from .directory import BEST, INDEX, POINTER, STOPPED, RunDirectory, shell_path


class Claim:
    """A context that locks the directory. If it ends before `begin`, the directory is as it was."""

    def __init__(self, run: RunDirectory, data: Data | None) -> None:
        self.run = run
        self.annotations: Path | None = None  # the folder that this run uses
        items = data.items if data else ()
        self._input_folders = {file.parent for item in items for file in (item.source, item.path)}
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

    def adopt_annotations(self, cfg: Config, written: Annotations | None) -> None:
        """Give the run its own copy of the annotations that `cfg` reads, unless it has one."""
        source, own = RunDirectory.of_config(cfg.filename), self.run.annotations
        folder = written.folder if written else source.annotations if source else own
        if folder is None or not any(Path(text).is_relative_to(folder) for text in paths_in(cfg)):
            return
        if own is None or (own != folder and not _have_same_files(own, folder)):
            own = self._free(_numbered('annotations'))  # that name may be a folder of the user's
            self._unfinished.append(own)
            shutil.copytree(folder, own)
        move_paths(cfg, folder, own)
        self.annotations = own

    def begin(self, cfg: Config, resumed: str | None) -> Path:
        """Set aside what the run would replace, and save its config. Returns that file."""
        run, saved = self.run, self.run.config
        if not (resumed and self._holds(resumed)):
            # Checkpoints first, so that after a kill none is resumed under another config.
            self._set_aside([*run.results(), *run.own_files()], cfg, 'the earlier run')
            if resumed:
                self._bring_best(cfg, resumed)
            return self._save(cfg)

        doomed, is_indexed = self._later_than(Path(resumed)), (run.path / INDEX).exists()
        if not is_indexed and (run.path / BEST).exists():  # then the user made it
            doomed.append(run.path / BEST)
        kept = saved if is_indexed and saved and _holds_config(saved, cfg) else None
        if not kept:
            replaced = run.annotations if run.annotations != self.annotations else None
            doomed += filter(None, [saved, replaced])
        self._set_aside(doomed, cfg)
        if os.path.exists(resumed):
            _write(run.path / POINTER, os.path.abspath(resumed))
        return kept or self._save(cfg)

    def _bring_best(self, cfg: Config, resumed: str) -> None:
        """Copy the best weights so far of a run that goes on in another directory."""
        source = RunDirectory.of_config(cfg.filename)
        best = source.path / BEST if source else None
        if best and best.is_file() and not damage(best) and _step(best) <= _step(resumed):
            with replacing(self.run.path / BEST) as partial:
                shutil.copyfile(best, partial)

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
        log.info(
            f'Set aside in {shell_path(aside)}: {what or ", ".join(path.name for path in paths)}'
        )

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
        return any(path.resolve().is_relative_to(folder.resolve()) for path in self._input_folders)

    def _later_than(self, resumed: Path) -> list[Path]:
        """Return what a run that goes on from an earlier checkpoint would write over."""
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


def _step(file: str | Path) -> int:
    return load(file).get('meta', {}).get('iter', 0)


def _follow(cfg: Config, old: Path, new: Path) -> None:
    """Point the config at a moved checkpoint: a run may start from the one it sets aside."""
    for text in {text for text in paths_in(cfg) if text.endswith(old.name)}:
        if os.path.realpath(os.path.expanduser(text)) == os.path.realpath(old):
            move_paths(cfg, text, new)


def _holds_config(file: Path, cfg: Config) -> bool:
    """True if the file already holds this config. It then stays, with the user's comments."""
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
