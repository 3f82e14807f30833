"""Where and how we write files: a kill or a full disk leaves the old one whole."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def cache_folder(name: str) -> Path:
    """Return the user's folder for what we can make again, such as ~/.cache/swin-backbone/NAME."""
    return Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache', 'swin-backbone', name)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield an empty folder, which is deleted afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once the block has ended well."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A fixed name, so that the next attempt reuses what a killed one left. Writers that
    # choose their format by the suffix still see it.
    partial = path.with_name(f'.partial.{path.name}')
    try:
        yield partial
        with partial.open('rb+') as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing_text(path: str | Path, mode: str = 'w') -> Iterator[IO[str]]:
    """Open a text file as `replacing` writes it, in UTF-8 whatever the locale."""
    with replacing(path) as partial:
        with partial.open(mode, encoding='utf-8', errors='surrogateescape') as stream:
            yield stream
