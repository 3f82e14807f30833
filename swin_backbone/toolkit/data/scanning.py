"""The scan: decoding every image and mask before training starts, to check and measure them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import UsageError
from ..iterables import unique
from ..wording import short_list
from .images import Decoded, checksum, decode, read_bytes
from .labels import Data, LabelledImage
from .masks import scan_mask
from .parallel import in_parallel
from .scan_cache import ScanCache, delete_files_with_pixels

Loader = Callable[[LabelledImage], np.ndarray]

# The scaling of the bands is found from this many pixels, of all images together.
_SAMPLES = 2**20
_LEAST_SAMPLES_EACH, _MOST_SAMPLES_EACH = 16, 2**16


def scanned(data: Data, own_loader: Loader | None, cache_folder: Path | None) -> Data:
    """Return the data with what `scan` finds in each of its files."""
    results = iter(scan(data.images, own_loader, cache_folder))
    return data.map_images(lambda _: next(results))


def with_samples(data: Data) -> Data:
    """Return the data with samples of every image. Those that came from the cache have none."""
    if all(len(image.samples) for image in data.images):
        return data
    results = iter(scan([replace(image, mask=None) for image in data.images], None, None))
    return data.map_images(lambda image: replace(next(results), mask=image.mask))


def scan(
    images: Sequence[LabelledImage], own_loader: Loader | None, cache_folder: Path | None
) -> list[LabelledImage]:
    """Return each image with its size, its checksum, a sample of its pixels, and its mask's values.

    Raises:
        UsageError: listing the files that cannot be decoded.
    """
    count = min(max(_SAMPLES // max(len(images), 1), _LEAST_SAMPLES_EACH), _MOST_SAMPLES_EACH)
    positions = np.random.default_rng(0).random((2, count))  # fractions of height and width
    if cache_folder:
        delete_files_with_pixels(cache_folder)
    # A user's loader may have changed since the last start, and may not be safe in threads.
    cache = ScanCache(None if own_loader else cache_folder, images)
    threads = 1 if own_loader else None

    def scan_one(image: LabelledImage) -> LabelledImage | UsageError:
        try:
            return cache.get(image, lambda: _decode_files(image, own_loader, positions))
        except UsageError as error:
            return UsageError(str(error))  # without the traceback, which holds the pixels

    results = in_parallel(scan_one, images, 'Checking images', threads)
    errors = unique(str(result) for result in results if isinstance(result, UsageError))
    if len(errors) == 1:
        raise UsageError(errors[0])
    if errors:
        raise UsageError(
            f'{len(errors)} files cannot be used:\n  ' + short_list(errors, 10, '\n  ')
        )
    cache.save()
    return [result for result in results if isinstance(result, LabelledImage)]


def _decode_files(
    image: LabelledImage, own_loader: Loader | None, positions: np.ndarray
) -> LabelledImage:
    if own_loader:
        decoded, file_checksum = Decoded(np.atleast_3d(own_loader(image)), is_plain=True), ''
    else:
        content = read_bytes(image.path)
        decoded, file_checksum = decode(content, image.path), checksum(content)
    height, width = decoded.pixels.shape[:2]
    rows, columns = (positions * [[height], [width]]).astype(int)

    def sample(pixels: np.ndarray) -> np.ndarray:
        samples = pixels[rows, columns]
        samples.setflags(write=False)
        return samples

    image = replace(
        image,
        size=(width, height),
        checksum=file_checksum,
        samples=sample(decoded.pixels),
        samples_with_alpha=None if decoded.with_alpha is None else sample(decoded.with_alpha),
        is_plain=decoded.is_plain,
    )
    if image.mask:
        return replace(image, mask=scan_mask(image.mask.path, image))
    return image
