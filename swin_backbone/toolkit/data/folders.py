"""Listing a user's files, and telling from their paths which split they belong to."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from ...errors import UsageError

SPLITS = {
    'train': ('train', 'training'),
    'val': ('val', 'valid', 'validation'),
    'test': ('test', 'testing'),
}
IMAGE_SUFFIXES = tuple(
    '.jpg .jpeg .png .bmp .tif .tiff .webp .jfif .jpe .jp2 .avif .gif .pgm .ppm'.split()
)


def images_in(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def files_in(folder: Path, skip: Callable[[list[str]], bool] | None = None) -> list[Path]:
    """Sorted, through links, and without what macOS hides: `._name.png` and `__MACOSX`.

    `skip` is given the names of a subfolder's files.
    """
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=_refuse):
        here = Path(parent)
        if skip and here != folder and skip(names):
            folders.clear()
            continue
        walked = [here, *here.parents][: len(here.relative_to(folder).parts) + 1]
        above = {path.resolve() for path in walked} if folders else set()
        folders[:] = [
            name
            for name in folders
            if not name.startswith(('.', '__MACOSX', 'lost+found'))
            and (here / name).resolve() not in above
        ]
        found += [here / name for name in names if not name.startswith('.')]
    return sorted(found, key=lambda path: path.parts)


@lru_cache(4096)
def split_named(*parts: str) -> str | None:
    """'val' for ('images', 'val2017') and 'instances_val.json'. The first such name decides."""
    for part in parts:
        words = re.findall('[a-z]+', part.lower())
        for word in reversed(words):
            for split, names in SPLITS.items():
                if word in names:
                    return split
    return None


def folded(name: str) -> str:
    """As Windows and macOS compare names."""
    return unicodedata.normalize('NFC', name).casefold()


def some(names: Sequence[object], most: int = 5) -> str:
    shown = ', '.join(map(str, names[:most]))
    return shown if len(names) <= most else f'{shown} and {len(names) - most} more'


def _refuse(error: OSError) -> None:
    raise UsageError(f'the folder {error.filename} cannot be read: {error.strerror}')
