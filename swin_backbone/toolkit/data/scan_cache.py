"""Remembering what the scan found, so that a later start decodes only the files that changed.

The cache lies outside the run, so it holds no pixel and no path.
"""

from __future__ import annotations

import gzip
import json
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...files import replacing
from .images import checksum
from .labels import LabelledImage, Mask

Entry = dict[str, Any]  # one image's findings, in the types of JSON

_VERSION = 8  # raise it when an entry changes, or decoding would find something else in a file
_PREFIX = 'scan-'  # the files without it are from before version 7, and hold pixels
_MOST_FILES = 64  # in the folder; each is for one list of images
_NO_SAMPLES = np.empty((0, 3), np.uint8)


class ScanCache:
    """The entries for one list of images. A cache that cannot be read or written does no harm.

    Only 8-bit images of three bands are remembered. All others are scaled by their samples.

    Args:
        folder: None remembers nothing.
    """

    def __init__(self, folder: Path | None, images: Sequence[LabelledImage]) -> None:
        self._stored: dict[str, Entry] = {}
        self._current: dict[str, Entry] = {}
        self._file = None
        if folder:
            name = zlib.crc32(ascii([_VERSION, *map(_files_of, images)]).encode())
            self._file = folder / f'{_PREFIX}{name:x}.json.gz'
            with suppress(OSError, EOFError, ValueError, zlib.error):  # gzip's CRC finds damage
                self._stored = json.loads(gzip.decompress(self._file.read_bytes()))

    def get(self, image: LabelledImage, scan: Callable[[], LabelledImage]) -> LabelledImage:
        """Return the scanned image: without samples if its files are unchanged, or by `scan`."""
        if self._file is None:
            return scan()
        stats = [(str(file), file.stat()) for file in _files_of(image) if os.path.exists(file)]
        key = checksum(ascii([(f, s.st_size, s.st_mtime_ns) for f, s in stats]).encode())
        if key in self._stored:
            self._current[key] = self._stored[key]
            return _from_entry(self._stored[key], image)
        image = scan()
        is_8_bit_colour = image.samples.dtype == np.uint8 and image.samples.shape[1] == 3
        if is_8_bit_colour and image.samples_with_alpha is None:
            self._current[key] = _to_entry(image)
        return image

    def save(self) -> None:
        """Store the entries that `get` has given, and delete the oldest files of the folder."""
        if self._file is None or self._current == self._stored:
            return
        with suppress(OSError), replacing(self._file) as partial:
            partial.write_bytes(gzip.compress(json.dumps(self._current).encode(), 1))
            for old in sorted(self._file.parent.glob('*.gz'), key=os.path.getmtime)[:-_MOST_FILES]:
                old.unlink()


def delete_files_with_pixels(folder: Path) -> None:
    """Delete what earlier releases left in the cache's folder."""
    with suppress(OSError):
        for file in folder.iterdir():
            if _PREFIX not in file.name and file.suffix in ('.gz', '.json', '.npz'):
                file.unlink(missing_ok=True)


def _files_of(image: LabelledImage) -> list[Path]:
    return [image.path, image.mask.path] if image.mask else [image.path]


def _to_entry(image: LabelledImage) -> Entry:
    entry: Entry = dict(size=image.size, checksum=image.checksum, is_plain=image.is_plain)
    if image.mask:
        mask = image.mask
        values, solid = sorted(mask.stored_values), sorted(mask.solid_values)
        entry['mask'] = values, mask.colours, mask.checksum, mask.is_plain, solid, mask.no_data
    return entry


def _from_entry(entry: Entry, image: LabelledImage) -> LabelledImage:
    image = replace(
        image,
        size=tuple(entry['size']),
        checksum=entry['checksum'],
        is_plain=entry['is_plain'],
        samples=_NO_SAMPLES,
    )
    if image.mask:
        values, colours, mask_checksum, is_plain, solid, no_data = entry['mask']
        mask = Mask(image.mask.path, frozenset(values), tuple(colours), mask_checksum, is_plain)
        image = replace(image, mask=replace(mask, solid_values=frozenset(solid), no_data=no_data))
    return image
