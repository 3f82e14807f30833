"""Remembering what the scan found, so that a later start decodes only the files that changed."""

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
from .labels import LabelledImage, Mask

Entry = dict[str, Any]  # one image's findings, in the types of JSON

_VERSION = 6  # raise it when an entry changes, or decoding would find something else in a file
_MOST_FILES = 64  # in the folder; each is for one list of images


class ScanCache:
    """The entries for one list of images. A cache that cannot be read or written does no harm.

    Args:
        folder: None remembers nothing.
        sample_count: How many pixels the scan samples from each image.
    """

    def __init__(
        self, folder: Path | None, images: Sequence[LabelledImage], sample_count: int
    ) -> None:
        self._sample_count = sample_count
        self._stored: dict[str, Entry] = {}
        self._current: dict[str, Entry] = {}
        self._file = None
        if folder:
            name = zlib.crc32(ascii([_VERSION, *map(_files_of, images)]).encode())
            self._file = folder / f'{name:x}.json.gz'
            with suppress(OSError, EOFError, ValueError, zlib.error):  # gzip's CRC finds damage
                self._stored = json.loads(gzip.decompress(self._file.read_bytes()))

    def get(self, image: LabelledImage, scan: Callable[[], LabelledImage]) -> LabelledImage:
        """Return the scanned image: as it was stored if its files are unchanged, or by `scan`."""
        if self._file is None:
            return scan()
        stats = [(str(file), file.stat()) for file in _files_of(image) if os.path.exists(file)]
        key = ascii([self._sample_count, *((f, s.st_size, s.st_mtime_ns) for f, s in stats)])
        self._current[key] = self._stored.get(key) or _to_entry(scan())
        return _from_entry(self._current[key], image)

    def save(self) -> None:
        """Store the entries that `get` has given, and delete the oldest files of the folder."""
        if self._file is None or self._current == self._stored:
            return
        with suppress(OSError), replacing(self._file) as partial:
            partial.write_bytes(gzip.compress(json.dumps(self._current).encode(), 1))
            for old in sorted(self._file.parent.glob('*.gz'), key=os.path.getmtime)[:-_MOST_FILES]:
                old.unlink()


def _files_of(image: LabelledImage) -> list[Path]:
    return [image.path, image.mask.path] if image.mask else [image.path]


def _to_entry(image: LabelledImage) -> Entry:
    entry: Entry = dict(size=image.size, checksum=image.checksum, is_plain=image.is_plain)
    entry['samples'] = _array_to_json(image.samples)
    if image.samples_with_alpha is not None:
        entry['samples_with_alpha'] = _array_to_json(image.samples_with_alpha)
    if image.mask:
        mask = image.mask
        entry['mask'] = sorted(mask.stored_values), mask.colours, mask.checksum, mask.is_plain
    return entry


def _from_entry(entry: Entry, image: LabelledImage) -> LabelledImage:
    image = replace(
        image,
        size=tuple(entry['size']),
        checksum=entry['checksum'],
        is_plain=entry['is_plain'],
        samples=_array_from_json(*entry['samples']),
    )
    if 'samples_with_alpha' in entry:
        image = replace(image, samples_with_alpha=_array_from_json(*entry['samples_with_alpha']))
    if image.mask:
        values, colours, checksum, is_plain = entry['mask']
        mask = Mask(image.mask.path, frozenset(values), tuple(colours), checksum, is_plain)
        image = replace(image, mask=mask)
    return image


def _array_to_json(array: np.ndarray) -> tuple[str, tuple[int, ...], str]:
    return array.dtype.str, array.shape, array.tobytes().hex()


def _array_from_json(dtype: str, shape: Sequence[int], digits: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(digits), dtype).reshape(shape)
