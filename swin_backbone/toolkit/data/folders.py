"""Listing a user's files, and telling from their paths which split they belong to."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from ...errors import UsageError
from ..iterables import grouped

SPLIT_WORDS = {
    'train': ('train', 'training'),
    'val': ('val', 'valid', 'validation'),
    'test': ('test', 'testing'),
}
SPLIT_OF_WORD = {word: split for split, words in SPLIT_WORDS.items() for word in words}
IMAGE_SUFFIXES = tuple(
    '.jpg .jpeg .png .bmp .tif .tiff .webp .jfif .jpe .jp2 .avif .gif .pgm .ppm'.split()
)
LABEL_FOLDERS = ('labels', 'masks', 'annotations', 'anndir', 'segmentationclass', 'mask', 'label')
IMAGE_FOLDERS = ('images', 'imgdir', 'jpegimages', 'image', 'imgs', 'img')
OBJECT_FOLDER = 'segmentationobject'  # VOC's masks that number objects
ROLES = (*LABEL_FOLDERS, *IMAGE_FOLDERS, OBJECT_FOLDER)  # names that say what is inside
MASK_ENDINGS = ('_mask', '-mask', '_label', '_gt', '_seg', '_segmentation')
_CAMVID_FOLDERS = {f'{split}annot': f'{split}_masks' for split in SPLIT_WORDS}
_HIDDEN_PREFIXES = ('.', '__MACOSX', 'lost+found')


def images_in(folder: Path) -> list[Path]:
    """Return the image files at any depth of a folder."""
    return [path for path in files_in(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def files_in(
    folder: Path, skip_markers: Sequence[str] = (), parents: Sequence[Path] = ()
) -> list[Path]:
    """Return the files that are not hidden, sorted, at any depth and through links.

    Args:
        skip_markers: A subfolder that holds a file of one of these names is skipped.
        parents: The folders that led here, so that a link to one of them is not followed.
    """
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise UsageError(f'the folder {folder} cannot be read: {error.strerror}') from error
    is_marked = bool(parents) and not set(names).isdisjoint(skip_markers)
    if is_marked or folder.resolve() in parents:
        return []
    files = []
    for name in names:
        path = folder / name
        if name.startswith(_HIDDEN_PREFIXES):
            continue
        if os.path.isdir(path):
            files += files_in(path, skip_markers, [*parents, folder.resolve()])
        else:
            files.append(path)
    return files


@lru_cache(4096)
def split_named(*names: str) -> str | None:
    """Return the split in the first name that has one: 'val' for ('images', 'val2017')."""
    for name in names:
        for word in reversed(re.findall('[a-z]+', name.lower())):
            if word in SPLIT_OF_WORD:
                return SPLIT_OF_WORD[word]
    return None


@lru_cache(4096)
def plain_folder(name: str) -> str:
    """Return a folder's name casefolded, and 'train_masks' for CamVid's `trainannot`."""
    return _CAMVID_FOLDERS.get(casefolded(name), casefolded(name))


@lru_cache(4096)
def without_split(folder: str) -> str:
    """Return a folder's name without its split, case or separators: 'masks' for `Train_masks`."""
    words = re.split('[-_ ]', plain_folder(folder))
    return ''.join(word for word in words if word not in SPLIT_OF_WORD)


def core_stems(files: Iterable[Path]) -> dict[Path, str]:
    """Return each stem without the words that begin or end all stems of its folder.

    So `21_training` and `21_manual1` are both '21'.
    """
    cores = {}
    for siblings in grouped((file.parent, file) for file in files).values():
        words = [re.findall(r'\d+|[^\W\d_]+', casefolded(file.stem)) for file in siblings]
        start = len(os.path.commonprefix(words))
        end = len(os.path.commonprefix([some[::-1] for some in words]))
        for file, some in zip(siblings, words):
            pieces = re.split('[-_. ]', file.stem)
            numbers = [piece for piece in pieces if piece.isdigit()]  # which always count
            own = range(start, len(some) - end)
            kept = [word for index, word in enumerate(some) if index in own or word in numbers]
            cores[file] = ' '.join(kept) or casefolded(file.stem)
    return cores


def casefolded(name: str) -> str:
    """Return the name as Windows and macOS compare it."""
    return unicodedata.normalize('NFC', name).casefold()
