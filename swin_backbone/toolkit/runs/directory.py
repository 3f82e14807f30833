"""Finding which files in a directory are a run's own. Nothing here writes; `claim.py` does."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from ..config.lookup import leaf_datasets
from ..config.text import from_text
from ..iterables import unique
from .record import CheckpointRecord, RunIndex

INDEX = 'swin-run.json'
POINTER = 'last_checkpoint'  # mmengine's file that names the latest checkpoint
BEST, STOPPED, CURVES = 'best.pth', 'stopped.pth', 'curves.png'
SAMPLES = 'training-samples.png'

_NUMBERED = r'(?:iter|epoch)_(\d+)\.pth'
_SAVE_BEST = r'best_.+_\d+\.pth'  # of mmengine's `save_best`
_PUBLISHED = r'(best_.+_)?(iter|epoch)_\d+-[0-9a-f]{8}\.pth'  # and of its `published_keys`
_TIMESTAMP = r'\d{8}_\d{6}'


class RunDirectory:
    """A folder that may hold a run. It may be missing, hold the user's files, or have moved.

    A run of format version 1, or of the toolboxes' own scripts, has no index.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))

    @classmethod
    def of_config(cls, file: str | Path) -> RunDirectory | None:
        """Return the run whose saved config this is."""
        run = cls(Path(file).parent)
        return run if run.config == run.path / Path(file).name else None

    @property
    def index(self) -> RunIndex | None:
        file = self.path / INDEX
        return RunIndex.read(file) if file.is_file() else None

    @property
    def config(self) -> Path | None:
        """The file of the saved config."""
        index = self.index
        return self._existing(index.config) if index else self._config_without_index()

    @property
    def annotations(self) -> Path | None:
        """The folder that was written for `--data`."""
        index = self.index
        if index:
            return self._existing(index.annotations)
        config = self.config
        as_saved = self.annotations_as_saved(_settings_in(config)) if config else None
        return self._existing(as_saved.name) if as_saved else None

    def annotations_as_saved(self, settings: Any) -> Path | None:
        """Return where the saved config looks for that folder, which is elsewhere after a move."""
        index = self.index
        if index:
            return (
                Path(index.work_dir or self.path, index.annotations) if index.annotations else None
            )
        loader = settings.get('train_dataloader')
        dataset = leaf_datasets(loader['dataset'])[0] if loader else {}
        file = Path(dataset.get('ann_file') or '')
        run_name = Path(settings.get('work_dir', '')).name
        is_written = file.is_absolute() and file.stem == 'train' and 'data_root' not in dataset
        is_in_run = file.parent.name == 'annotations' and run_name in ('', file.parent.parent.name)
        return file.parent if is_written and is_in_run else None

    def was_saved_with(self, work_dir: str | None) -> bool:
        """Whether the saved config's `work_dir` is as training wrote it, and not edited."""
        index = self.index
        return work_dir is None or index is None or index.work_dir in (None, work_dir)

    @property
    def pointer(self) -> str:
        """The path or URL of the latest checkpoint, as it was written. Empty if there is none."""
        file = self.path / POINTER
        return file.read_text('utf-8', 'replace').strip('\0 \r\n') if file.is_file() else ''

    @property
    def checkpoint_folder(self) -> Path:
        """The folder of the checkpoints: the run's own, unless the hook has an `out_dir`."""
        latest = Path(self.pointer)
        is_elsewhere = latest.is_file() and not (self.path / latest.name).exists()
        is_of_another_run = (latest.parent / POINTER).exists()  # from which this one was copied
        return latest.parent if is_elsewhere and not is_of_another_run else self.path

    def numbered_checkpoints(self) -> dict[Path, int]:
        """Return each regular checkpoint, with its iteration or epoch."""
        patterns = [_NUMBERED]
        template = re.fullmatch(r'(.*?)\d+(\D*)', Path(self.pointer).name)  # a `filename_tmpl`
        if template:
            patterns.append(rf'{re.escape(template[1])}(\d+){re.escape(template[2])}')
        numbers = {}
        for file in self.checkpoint_folder.glob('*'):
            for pattern in patterns:
                match = re.fullmatch(pattern, file.name)
                if match and file.is_file():
                    numbers[file] = int(match[1])
        return numbers

    def checkpoints(self) -> list[Path]:
        """Return those that training can be resumed from, the latest first."""
        numbers = self.numbered_checkpoints()
        latest = [self.checkpoint_folder / Path(self.pointer).name, self.path / STOPPED]
        numbered = sorted(numbers, key=lambda file: -numbers[file])
        return unique([*filter(Path.is_file, latest), *numbered])

    @property
    def best(self) -> Path | None:
        """Our `best.pth`, or else the newest that mmengine's `save_best` has written."""
        mmengines = self._checkpoints_matching(_SAVE_BEST)
        return self._existing(BEST) or max(mmengines, key=os.path.getmtime, default=None)

    def logs(self) -> list[Path]:
        """Return a folder for each time that the run was started."""
        folders = [path for path in self.path.glob('*_*') if re.fullmatch(_TIMESTAMP, path.name)]
        return sorted(folder for folder in folders if any(folder.glob(f'{folder.name}*.log')))

    def results(self) -> list[Path]:
        """Return what training wrote once it had begun."""
        derived = self._checkpoints_matching(f'{_SAVE_BEST}|{_PUBLISHED}')
        named = filter(None, map(self._existing, (POINTER, BEST, CURVES, SAMPLES)))
        return unique([*self.checkpoints(), *derived, *named])

    def own_files(self) -> list[Path]:
        """Return all of the run's files and folders. Empty where there is no run."""
        if self.config is None and not self.pointer:
            return []
        saved_at_start = filter(None, (self.config, self.annotations, self._existing(INDEX)))
        return [*saved_at_start, *self.results(), *self.logs()]

    def _checkpoints_matching(self, pattern: str) -> list[Path]:
        files = self.checkpoint_folder.glob('*.pth')
        return [file for file in files if re.fullmatch(pattern, file.name)]

    def _existing(self, name: str | None) -> Path | None:
        """Return the entry of this name, if there is one. A name never leads out of the folder."""
        path = self.path / Path(name or '').name
        return path if path != self.path and path.name != '..' and path.exists() else None

    def _config_without_index(self) -> Path | None:
        """Find the config that mmengine saved. Unlike the user's own, it has no `_base_`."""
        if not (self.pointer or self.numbered_checkpoints()):
            return None
        files = sorted(self.path.glob('*.py'))
        saved = [one for one in files if {'model', 'work_dir', 'launcher'} <= {*_settings_in(one)}]
        if len(saved) > 1 and self.checkpoints():
            experiment = CheckpointRecord.read(self.checkpoints()[-1]).experiment_name
            for file in saved:
                if re.fullmatch(f'{re.escape(file.stem)}_{_TIMESTAMP}', experiment):
                    return file
        return saved[0] if saved else None


def _settings_in(file: Path) -> dict[str, Any]:
    return from_text(file.read_text('utf-8-sig', 'replace')) or {}
