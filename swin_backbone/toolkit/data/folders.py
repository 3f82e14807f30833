"""What the three layouts share: the names of splits, and looking at image files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from ...errors import UsageError

SPLITS = {
    'train': ('train', 'training'),
    'val': ('val', 'valid', 'validation'),
    'test': ('test', 'testing'),
}
IMAGE_SUFFIXES = (
    '.jpg',
    '.jpeg',
    '.png',
    '.bmp',
    '.tif',
    '.tiff',
    '.webp',
    '.jfif',
    '.jpe',
    '.jp2',
    '.avif',
    '.gif',
    '.pgm',
    '.ppm',
)
_EXIF_ORIENTATION = 0x0112


def images_in(folder: Path) -> list[Path]:
    return [path for path in files_in(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def files_in(folder: Path) -> list[Path]:
    """Sorted, through links, and without what macOS hides: `._name.png` and `__MACOSX`."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        walked = [here, *here.parents][: len(here.relative_to(folder).parts) + 1]
        above = {path.resolve() for path in walked} if folders else set()
        folders[:] = [
            name
            for name in folders
            if not name.startswith(('.', '__MACOSX')) and (here / name).resolve() not in above
        ]
        found += [here / name for name in names if not name.startswith('.')]
    return sorted(found, key=lambda path: path.parts)


def image_size(path: Path) -> tuple[int, int]:
    """(width, height) as OpenCV will load it, turned by its EXIF tag. Reads only the header."""
    try:
        with Image.open(path) as image:
            is_turned = image.format != 'PNG' and image.getexif().get(_EXIF_ORIENTATION, 1) > 4
            return (image.height, image.width) if is_turned else image.size
    except FileNotFoundError:
        raise UsageError(f'the image {path} does not exist') from None
    except (OSError, Image.DecompressionBombError) as error:
        cause = 'the file is empty' if not path.stat().st_size else error
        raise UsageError(f'the image {path} cannot be read: {cause}') from error


def some(names: Sequence[object], most: int = 5) -> str:
    shown = ', '.join(map(str, names[:most]))
    return shown if len(names) <= most else f'{shown} and {len(names) - most} more'
