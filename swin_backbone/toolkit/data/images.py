"""Decoding an image file: the one way that the checks, training, scoring and prediction share."""

from __future__ import annotations

import hashlib
import io
import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from ...errors import UsageError, require
from . import limits

_TIFF_SIGNATURES = (b'II*\0', b'MM\0*', b'II+\0', b'MM\0+')
_BAND_PHOTOMETRICS = ('MINISBLACK', 'RGB')  # the others are colour spaces, which OpenCV converts
_ALPHAS = ((1,), (2,))  # TIFF's ExtraSamples: premultiplied, and not
_DAMAGED = 'it is cut short, damaged, or not an image'
_TOO_LARGE = f'it has more than {limits.PIXELS:,} pixels, the limit. Cut it into pieces'


class Decoded(NamedTuple):
    pixels: np.ndarray
    is_stock: bool  # whether mmcv's own loader gives the same
    with_alpha: np.ndarray | None = None  # all bands of a TIFF whose last was dropped as alpha


def read_image(path: str | Path, bands: int | None = None) -> np.ndarray:
    """Return (H, W, bands) in the file's own type, turned by its EXIF tag. Three are BGR.

    Alpha is dropped, unless the image has just `bands` with it.
    """
    pixels, _, whole = decode(read_bytes(path), path)
    return whole if whole is not None and whole.shape[2] == bands else pixels


def read_bytes(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise UsageError(f'the image {path} does not exist') from None
    except OSError as error:
        raise UsageError(f'the image {path} cannot be read: {error.strerror}') from error


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def decode(content: bytes, name: str | Path) -> Decoded:
    """Return the pixels of an image file's content, or raise an error with its `name`."""
    try:
        if not content:
            raise ValueError('the file is empty')
        if content.startswith(_TIFF_SIGNATURES) and (decoded := _tiff_bands(content)):
            return decoded
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
        if pixels is None or (content.startswith(b'\xff\xd8') and _is_cut_short(content, pixels)):
            raise ValueError(_DAMAGED)
        return Decoded(pixels, pixels.dtype == np.uint8)
    except Exception as error:  # each codec has errors of its own
        cause = _TOO_LARGE if 'CV_IO_MAX_IMAGE' in str(error) else error
        raise UsageError(f'the image {name} cannot be read: {cause}') from error


def with_bands(pixels: np.ndarray) -> np.ndarray:
    """Return (H, W, bands), with grey as three bands and without an opaque alpha band."""
    pixels = np.atleast_3d(pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels)
    if pixels.shape[2] == 4 and _is_opaque(pixels[..., 3]):
        return pixels[..., :3]
    return np.repeat(pixels, 3, 2) if pixels.shape[2] == 1 else pixels


def _is_cut_short(jpeg: bytes, pixels: np.ndarray) -> bool:
    """Whether the data ran out, which leaves a corner grey. Then more data changes the picture."""
    if not (pixels[[0, 0, -1, -1], [0, -1, 0, -1]] == 128).all(1).any():
        return False
    longer = (b'U' * 256 + b'\xff\xd9').join(jpeg.rsplit(b'\xff\xd9', 1))
    return len({Image.open(io.BytesIO(content)).tobytes() for content in (jpeg, longer)}) > 1


def _is_opaque(band: np.ndarray) -> bool:
    return band.dtype.kind == 'u' and band.min() == np.iinfo(band.dtype).max


def _tiff_bands(content: bytes) -> Decoded | None:
    """Decode a TIFF. Return None for an 8-bit grey or colour one, which OpenCV reads rightly."""
    with require('tifffile', 'Reading a TIFF').TiffFile(io.BytesIO(content)) as file:
        if not file.series:
            raise ValueError(_DAMAGED)
        series = file.series[0]
        page, sides = series.keyframe, [side for side in series.shape if side > 1]
        if math.prod(sorted(sides)[-2:]) > limits.PIXELS:
            raise ValueError(_TOO_LARGE)
        if len(sides) > 3:
            raise ValueError(f'it is a stack of shape {series.shape}. Save each image by itself')
        shape = np.atleast_3d(_bands_last(np.broadcast_to(0, series.shape), series.axes)).shape
        if shape[2] > limits.BANDS:
            raise ValueError(f'it has {shape[2]} bands, and the limit is {limits.BANDS}')
        is_picture = len(series) == 1 and page.samplesperpixel in (1, 3) and page.bitspersample <= 8
        is_picture &= page.samplesperpixel == 1 or page.photometric.name != 'MINISBLACK'
        is_picture &= series.dtype.kind != 'i'
        if is_picture or page.photometric.name not in _BAND_PHOTOMETRICS:
            return None
        pixels = _bands_last(series.asarray(), series.axes)
        if pixels.dtype.kind not in 'buif':
            raise ValueError(f'its values are of the type {pixels.dtype}')
        if 'GDAL_NODATA' in page.tags and pixels.dtype != np.uint8:
            pixels = np.where(pixels == page.nodata, np.float32('nan'), pixels.astype(np.float32))
        if pixels.dtype.kind == 'f':  # the type's extremes are the usual marks for "no data"
            pixels = np.where(np.abs(pixels) > np.float64(1e30), np.nan, pixels).astype(np.float32)
        pixels, whole = _upright(pixels, page.tags.valueof('Orientation', 1)), None
        is_declared = tuple(page.extrasamples[-1:]) in _ALPHAS
    if pixels.shape[2:] in ((2,), (4,)) and (is_declared or _is_opaque(pixels[..., -1])):
        pixels, whole = pixels[..., :-1], np.ascontiguousarray(pixels)
    pixels = with_bands(pixels)
    pixels = np.ascontiguousarray(pixels[..., ::-1] if pixels.shape[2] == 3 else pixels)
    return Decoded(pixels, False, whole)


def _bands_last(pixels: np.ndarray, axes: str) -> np.ndarray:
    while pixels.ndim > 3:
        single = pixels.shape.index(1)
        pixels, axes = pixels.squeeze(single), axes[:single] + axes[single + 1 :]
    if pixels.ndim == 2 or axes[-1] in 'SC':
        return pixels
    # tifffile saves an (H, W, 6) array as H pages of W x 6, and calls its axes 'QYX'.
    is_last = axes[0] == 'Q' and pixels.shape[2] < pixels.shape[0]
    return pixels if is_last else np.moveaxis(pixels, 0, 2)


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
