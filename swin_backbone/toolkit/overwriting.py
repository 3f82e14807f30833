"""Replacing an output only if we wrote it, and nobody has changed it since.

An output is a file, or a folder that is replaced whole. Its checksums are in a hidden folder beside
it. They are saved before the output appears, and those of what it replaces stay. So whenever a
command is killed, the next one knows its files.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import UsageError
from ..files import replacing, replacing_text
from .wording import short_list

RECORDS = '.swin-outputs'
_FILE_MANAGERS_FILES = ('.DS_Store', 'Thumbs.db', 'desktop.ini')  # which looking at a folder adds


def require_replaceable(outputs: Iterable[Path]) -> None:
    """Raise a UsageError if any of these holds a file that is not as we wrote it."""
    changed = [file for output in outputs for file in _changed_files(output)]
    if len(changed) == 1:
        raise UsageError(
            f'{changed[0]} was changed, or was not written by swin-backbone, so it is not '
            'overwritten. Move or delete it, or write elsewhere'
        )
    if changed:
        raise UsageError(
            f'{short_list(changed)} were changed, or were not written by swin-backbone, so they '
            'are not overwritten. Move or delete them, or write elsewhere'
        )


@contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` at the end unless that has been changed."""
    with replacing(path) as partial:
        yield partial
        _prepare_to_replace(path, partial)


@contextmanager
def output_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `path` at the end unless that has been changed."""
    partial, old = path.with_name(f'.partial.{path.name}'), path.with_name(f'.old.{path.name}')
    lock_file = _record_of(path).with_suffix('.lock')
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_file).acquire(timeout=0)
    except Timeout:
        raise UsageError(f'another command is writing {path}. Wait, or write elsewhere') from None

    def tidy() -> None:
        if old.exists() and not path.exists():  # it was stopped between the two renames
            old.rename(path)
        for folder in (partial, old):
            shutil.rmtree(folder, ignore_errors=True)

    with lock:
        tidy()
        try:
            partial.mkdir()
            yield partial
            _prepare_to_replace(path, partial)
            if path.exists():
                path.rename(old)
            partial.rename(path)
        finally:
            tidy()


def remove_output(file: Path) -> None:
    """Delete a file, if there is one. Raises a UsageError if it is not as we wrote it."""
    if file.is_file():
        require_replaceable([file])
        file.unlink()
        _record_of(file).unlink(missing_ok=True)


def record_output(file: Path) -> None:
    """Record as ours a file that a library has just written."""
    _save_record(file, _checksums(file).values())


def has_record(output: Path) -> bool:
    """Return whether we once wrote an output of this name."""
    return os.path.isfile(_record_of(output))


def unchanged_files(output: Path) -> list[Path]:
    """Return the files of an output that are as we wrote them."""
    recorded = _read_record(output)
    if not recorded:
        return []
    return [file for file, checksum in _checksums(output).items() if checksum in recorded]


def _changed_files(output: Path) -> list[Path]:
    if output.is_symlink():  # we write none
        return [output]
    unchanged = set(unchanged_files(output))
    return [file for file in _files_of(output) if file not in unchanged]


def _prepare_to_replace(output: Path, new: Path) -> None:
    require_replaceable([output])  # again, since someone may have changed it during the work
    _save_record(output, [*_checksums(output).values(), *_checksums(new).values()])


def _files_of(output: Path) -> list[Path]:
    """Return the file itself, or all files and links within a folder."""
    if not output.is_dir():
        return [output] if output.exists() else []
    files = (path for path in sorted(output.rglob('*')) if path.is_symlink() or not path.is_dir())
    return [file for file in files if file.name not in _FILE_MANAGERS_FILES]


def _checksums(output: Path) -> dict[Path, str]:
    """Return each file's SHA-256, followed by its path within the output."""
    checksums = {}
    for file in filter(Path.is_file, _files_of(output)):
        digest = hashlib.sha256()
        with file.open('rb') as stream:
            while block := stream.read(2**20):
                digest.update(block)
        checksums[file] = f'{digest.hexdigest()} {file.relative_to(output).as_posix()}'
    return checksums


def _record_of(output: Path) -> Path:
    return output.parent / RECORDS / f'{output.name}.sha256'


def _read_record(output: Path) -> set[str]:
    try:
        return set(json.loads(_record_of(output).read_bytes()))
    except (OSError, ValueError, TypeError):  # then nothing is known to be ours
        return set()


def _save_record(output: Path, checksums: Iterable[str]) -> None:
    with replacing_text(_record_of(output)) as stream:
        json.dump(sorted(set(checksums)), stream, indent=0)
