"""A run's directory: which files are the run's own. Nothing here writes; `claim.py` does."""

from __future__ import annotations

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ...openmmlab.loaders import load
from ..config.lookup import leaf_datasets
from ..config.text import from_text

INDEX = 'swin-run.json'  # names the saved config, the annotations' folder, and where both were
POINTER = 'last_checkpoint'  # mmengine's
BEST, STOPPED, CURVES = 'best.pth', 'stopped.pth', 'curves.png'

_NUMBERED = r'(?:iter|epoch)_(\d+)\.pth'
_DERIVED = r'best_.+_\d+\.pth|(best_.+_)?(iter|epoch)_\d+-[0-9a-f]{8}\.pth'  # save_best, published
_TIMESTAMP = r'\d{8}_\d{6}'


def shell_path(path: str | Path) -> str:
    """Return a path as a user would type it in a shell."""
    path, here = Path(path).absolute(), Path.cwd()
    text = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return shlex.quote(f'./{text}' if text.startswith('-') else text)


class RunDirectory:
    """A folder that may hold a run. It may be missing, hold the user's files, or have moved."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))

    @classmethod
    def of_config(cls, file: str | Path) -> RunDirectory | None:
        """Return the run whose saved config this is."""
        run = cls(Path(file).parent)
        return run if run.config == run.path / Path(file).name else None

    @property
    def config(self) -> Path | None:
        if (index := self._index()) is None:
            return self._config_without_index()
        return self._entry(index.get('config'))

    @property
    def annotations(self) -> Path | None:
        """The folder of what `--data` wrote."""
        if (index := self._index()) is not None:
            return self._entry(index.get('annotations'))
        settings = self.config and from_text(self.config.read_text('utf-8-sig', 'replace'))
        written = settings and self.annotations_as_saved(settings)
        return self._entry(written.name) if written else None

    def annotations_as_saved(self, settings: Any) -> Path | None:
        """Return where the saved config looks for that folder, which is elsewhere after a move."""
        if (index := self._index()) is not None:
            name = index.get('annotations')
            return Path(index.get('work_dir', self.path), name) if name else None
        loader = settings.get('train_dataloader')
        leaf = leaf_datasets(loader['dataset'])[0] if loader else {}
        file = Path(leaf.get('ann_file') or '')
        home = Path(settings.get('work_dir', '')).name
        prepared = file.is_absolute() and file.stem == 'train' and 'data_root' not in leaf
        at_home = file.parent.name == 'annotations' and home in ('', file.parent.parent.name)
        return file.parent if prepared and at_home else None

    def is_named_by(self, work_dir: str | None) -> bool:
        """True if the saved config's `work_dir` is as training wrote it, and not the user's."""
        return work_dir is None or (self._index() or {}).get('work_dir', work_dir) == work_dir

    @property
    def pointer(self) -> str:
        file = self.path / POINTER
        return file.read_text(errors='replace').strip('\0 \r\n') if file.is_file() else ''

    @property
    def checkpoint_folder(self) -> Path:
        """The folder of the checkpoints: the run's own, unless the hook has an `out_dir`."""
        named = Path(self.pointer)
        elsewhere = named.is_file() and not (self.path / named.name).exists()
        return named.parent if elsewhere and not (named.parent / POINTER).exists() else self.path

    def numbered(self) -> dict[Path, int]:
        """Return each regular checkpoint, with its iteration or epoch."""
        patterns = [_NUMBERED]
        if template := re.fullmatch(r'(.*?)\d+(\D*)', Path(self.pointer).name):  # a filename_tmpl
            patterns.append(rf'{re.escape(template[1])}(\d+){re.escape(template[2])}')
        return {
            file: int(match[1])
            for file in self.checkpoint_folder.glob('*')
            for pattern in patterns
            if (match := re.fullmatch(pattern, file.name)) and file.is_file()
        }

    def checkpoints(self) -> list[Path]:
        """Return those that training can go on from, the latest first."""
        steps = self.numbered()
        first = [self.checkpoint_folder / Path(self.pointer).name, self.path / STOPPED]
        files = [*filter(Path.is_file, first), *sorted(steps, key=lambda file: -steps[file])]
        return list(dict.fromkeys(files))

    @property
    def best(self) -> Path | None:
        theirs = [file for file in self._derived() if re.fullmatch(r'best_.+_\d+', file.stem)]
        return self._entry(BEST) or max(theirs, key=lambda f: f.stat().st_mtime, default=None)

    def logs(self) -> list[Path]:
        """Return a folder for each time that the run was started."""
        folders = [path for path in self.path.glob('*_*') if re.fullmatch(_TIMESTAMP, path.name)]
        return sorted(folder for folder in folders if any(folder.glob(f'{folder.name}*.log')))

    def results(self) -> list[Path]:
        """Return what training wrote once it had begun."""
        fixed = filter(None, map(self._entry, (POINTER, BEST, CURVES)))
        return list(dict.fromkeys([*self.checkpoints(), *self._derived(), *fixed]))

    def own_files(self) -> list[Path]:
        """Return all of the run's files and folders. Empty where there is no run."""
        if self.config is None and not self.pointer:
            return []
        setting = filter(None, (self.config, self.annotations, self._entry(INDEX)))
        return [*setting, *self.results(), *self.logs()]

    def _derived(self) -> list[Path]:
        return [f for f in self.checkpoint_folder.glob('*.pth') if re.fullmatch(_DERIVED, f.name)]

    def _entry(self, name: str | None) -> Path | None:
        path = self.path / Path(name or '').name
        return path if path != self.path and path.name != '..' and path.exists() else None

    def _index(self) -> dict[str, Any] | None:
        file = self.path / INDEX
        try:
            return dict(json.loads(file.read_bytes())) if file.is_file() else None
        except (ValueError, TypeError) as error:
            raise UsageError(
                f'{file} is damaged ({error}). Delete it: the run opens without it'
            ) from error

    def _config_without_index(self) -> Path | None:
        """Find the config that format 1 or mmengine's own tools saved, which has no `_base_`."""
        if not (self.pointer or self.numbered()):
            return None
        saved = [
            file
            for file in sorted(self.path.glob('*.py'))
            if {'model', 'work_dir', 'launcher'}
            <= set(from_text(file.read_text('utf-8-sig', 'replace')) or ())
        ]
        if len(saved) > 1 and (files := self.checkpoints()):
            name = load(files[-1]).get('meta', {}).get('experiment_name', '')
            saved.sort(
                key=lambda file: not re.fullmatch(f'{re.escape(file.stem)}_{_TIMESTAMP}', name)
            )
        return saved[0] if saved else None
