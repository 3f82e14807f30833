"""Reading the numbers that a mask's file stores, and what it declares about them."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ...errors import UsageError, require
from . import limits
from .images import TIFF_SIGNATURES, upright

RGB_TO_NUMBER = np.array([2**16, 2**8, 1], np.int32)
_EXIF_ORIENTATION = 0x0112
_NO_PALETTE = np.empty(0, int)
_ONE_PAGE = 'Save one page of class numbers for each image'

# Pillow reads masks for mmseg too, on every rank, and by default refuses 179 megapixels.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.PIXELS)


class StoredMask(NamedTuple):
    pixels: np.ndarray  # (H, W) in the file's own type, or (H, W, 3) RGB
    palette: np.ndarray  # 0xRRGGBB for each value; empty if the file has none
    is_plain: bool  # whether mmseg reads the same pixels from the file
    is_jpeg: bool
    no_data: float | None = None  # the value that a GeoTIFF declares so

    @property
    def missing(self) -> np.ndarray | None:
        """(H, W) bools: the pixels that are NaN or "no data". None if there are none."""
        if self.no_data is None and self.pixels.dtype.kind != 'f':
            return None
        missing = np.isnan(self.pixels)
        if self.no_data is not None:
            missing |= self.pixels == self.no_data
        if missing.ndim == 3:
            missing = np.logical_and.reduce(missing, axis=2)
        return missing if missing.any() else None


def read_mask(path: Path) -> StoredMask:
    """Return a mask's pixels, upright and without alpha. Raises a UsageError that names it."""
    try:
        with path.open('rb') as file:
            is_tiff = file.read(4).startswith(TIFF_SIGNATURES)
        stored = _read_tiff(path) if is_tiff else _read_picture(path)
    except UsageError:
        raise
    except Exception as error:  # each codec has errors of its own
        raise UsageError(f'the mask {path} cannot be read: {error}') from error
    return stored._replace(pixels=_grey_or_rgb(stored.pixels))


def _read_picture(path: Path) -> StoredMask:
    with Image.open(path) as file:
        if file.format != 'MPO' and getattr(file, 'n_frames', 1) > 1:  # MPO's are previews
            raise ValueError(f'it has several frames. {_ONE_PAGE}')
        is_rotated = file.getexif().get(_EXIF_ORIENTATION, 1) > 1
        is_jpeg = file.format in ('JPEG', 'MPO')
        pixels = np.asarray(ImageOps.exif_transpose(file))
        palette = np.array(file.getpalette() or (), int).reshape(-1, 3) @ RGB_TO_NUMBER
    return StoredMask(pixels, palette, pixels.ndim == 2 and not is_rotated and not is_jpeg, is_jpeg)


def _read_tiff(path: Path) -> StoredMask:
    """Read with tifffile: Pillow inverts "white is zero", and knows no 64 bits and no "no data"."""
    with require('tifffile', 'Reading a TIFF').TiffFile(path) as file:
        pages = [page for page in file.pages if not page.keyframe.is_reduced]
        page = file.pages.first
        # tifffile saves a stack of three or four pages as the planes of one colour picture.
        is_stack = file.is_shaped and page.axes == 'SYX'
        if len(pages) > 1 or is_stack or file.series[0].size > page.size:
            raise ValueError(f'it has several pages. {_ONE_PAGE}')
        if page.imagewidth * page.imagelength > limits.PIXELS:
            raise ValueError(f'it has more than {limits.PIXELS:,} pixels, the limit')
        orientation = page.tags.valueof('Orientation', 1)
        pixels = upright(_tiff_pixels(page), orientation)
        palette = _NO_PALETTE
        if page.photometric.name == 'PALETTE':
            palette = (page.colormap.T >> 8) @ RGB_TO_NUMBER
        no_data = page.tags.valueof('GDAL_NODATA')
        is_jpeg = page.compression.name == 'JPEG'
    is_plain = pixels.ndim == 2 and orientation == 1 and not is_jpeg and _pillow_reads(path, pixels)
    if no_data is not None:
        no_data = float(no_data)
    if no_data is not None and math.isnan(no_data):
        no_data = None  # NaN is always ignored
    return StoredMask(pixels, palette, is_plain, is_jpeg, no_data)


def _tiff_pixels(page: Any) -> np.ndarray:
    pixels = page.asarray()
    if page.axes == 'SYX':
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.dtype.kind not in 'buif':
        raise ValueError(f'its values are of the type {pixels.dtype}')
    if pixels.ndim == 2:
        return pixels
    if (pixels == pixels[..., :1]).all():
        return pixels[..., 0]
    is_colour = page.photometric.name in ('RGB', 'YCBCR') and pixels.shape[2] <= 4
    has_alpha = pixels.shape[2] == 2 and tuple(page.extrasamples) in ((1,), (2,))
    if not (is_colour or has_alpha):
        raise ValueError(f'it has {pixels.shape[2]} bands. Save one band of class numbers')
    return pixels


def _pillow_reads(path: Path, pixels: np.ndarray) -> bool:
    with suppress(OSError, ValueError, SyntaxError), Image.open(path) as file:
        return np.array_equal(np.asarray(file), pixels)
    return False


def _grey_or_rgb(pixels: np.ndarray) -> np.ndarray:
    """Drop alpha, unless it is all that was painted, and bands that repeat the first."""
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
        if (pixels == pixels[0, 0]).all() and not alpha.min():
            return alpha
    return pixels[..., 0] if (pixels == pixels[..., :1]).all() else pixels
