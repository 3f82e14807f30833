"""Listing a user's files, and telling from their paths which split they belong to."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from ...errors import UsageError

SPLITS = {
    'train': ('train', 'training'),
    'val': ('val', 'valid', 'validation'),
    'test': ('test', 'testing'),
}
SPLIT_OF_WORD = {word: split for split, words in SPLITS.items() for word in words}
IMAGE_SUFFIXES = tuple(
    '.jpg .jpeg .png .bmp .tif .tiff .webp .jfif .jpe .jp2 .avif .gif .pgm .ppm'.split()
)


def images_in(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def files_in(folder: Path, skip: Sequence[str] = (), above: Sequence[Path] = ()) -> list[Path]:
    """List what is not hidden, sorted and through links. A file in `skip` hides its subfolder."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise UsageError(f'the folder {folder} cannot be read: {error.strerror}') from error
    if folder.resolve() in above or (above and set(names) & set(skip)):
        return []
    found = []
    for path in (folder / n for n in names if not n.startswith(('.', '__MACOSX', 'lost+found'))):
        found += files_in(path, skip, [*above, folder.resolve()]) if os.path.isdir(path) else [path]
    return found


@lru_cache(4096)
def split_named(*parts: str) -> str | None:
    """Return the split that the first such name tells: 'val' for ('images', 'val2017')."""
    words = (word for part in parts for word in reversed(re.findall('[a-z]+', part.lower())))
    return next(filter(None, map(SPLIT_OF_WORD.get, words)), None)


def folded(name: str) -> str:
    """Return the name as Windows and macOS compare it."""
    return unicodedata.normalize('NFC', name).casefold()


def some(names: Sequence[object], most: int = 5, separator: str = ', ') -> str:
    """Join the first names for a message, and count the rest."""
    shown = separator.join(map(str, names[:most]))
    return shown if len(names) <= most else f'{shown} and {len(names) - most} more'
