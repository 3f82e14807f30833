"""Decoding an image file: the one way that the scan, training, testing and prediction share."""

from __future__ import annotations

import hashlib
import io
import math
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from ...errors import UsageError, require
from . import limits

TIFF_SIGNATURES = (b'II*\0', b'MM\0*', b'II+\0', b'MM\0+')
_JPEG_START, _JPEG_END = b'\xff\xd8', b'\xff\xd9'
_BAND_PHOTOMETRICS = ('MINISBLACK', 'RGB')  # the others are colour spaces, which OpenCV converts
_ALPHAS = ((1,), (2,))  # TIFF's ExtraSamples: premultiplied, and not
_DAMAGED = 'it is cut short, damaged, or not an image'
_TOO_LARGE = f'it has more than {limits.PIXELS:,} pixels, the limit. Cut it into pieces'


class Decoded(NamedTuple):
    pixels: np.ndarray  # (H, W, bands), in the file's own type. Three bands are BGR
    is_plain: bool  # whether mmcv's own loader gives the same
    with_alpha: np.ndarray | None = None  # all bands of a TIFF whose last was dropped as alpha


def read_image(path: str | Path, bands: int | None = None) -> np.ndarray:
    """Return (H, W, bands) in the file's own type, rotated by its EXIF tag. Three are BGR.

    Alpha is dropped, unless the image has exactly `bands` with it.
    """
    pixels, _, with_alpha = decode(read_bytes(path), path)
    if with_alpha is not None and with_alpha.shape[2] == bands:
        return with_alpha
    return pixels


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
        if content.startswith(TIFF_SIGNATURES):
            decoded = _decode_tiff(content)
            if decoded:
                return decoded
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
        if pixels is None or (content.startswith(_JPEG_START) and _is_cut_short(content, pixels)):
            raise ValueError(_DAMAGED)
        return Decoded(pixels, pixels.dtype == np.uint8)
    except Exception as error:  # each codec has errors of its own
        cause = _TOO_LARGE if 'CV_IO_MAX_IMAGE' in str(error) else error
        raise UsageError(f'the image {name} cannot be read: {cause}') from error


def standard_bands(pixels: np.ndarray) -> np.ndarray:
    """Return (H, W, bands), with grey as three bands and without an opaque alpha band."""
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] == 4 and _is_opaque(pixels[..., 3]):
        return pixels[..., :3]
    return np.repeat(pixels, 3, 2) if pixels.shape[2] == 1 else pixels


def _is_cut_short(jpeg: bytes, pixels: np.ndarray) -> bool:
    """Whether the data ran out, which leaves a corner grey. Then more data changes the picture."""
    corners = pixels[[0, 0, -1, -1], [0, -1, 0, -1]]
    if not (corners == 128).all(1).any():
        return False
    longer = (b'U' * 256 + _JPEG_END).join(jpeg.rsplit(_JPEG_END, 1))
    return len({Image.open(io.BytesIO(content)).tobytes() for content in (jpeg, longer)}) > 1


def _is_opaque(band: np.ndarray) -> bool:
    return band.dtype.kind == 'u' and band.min() == np.iinfo(band.dtype).max


def _decode_tiff(content: bytes) -> Decoded | None:
    """Decode a TIFF. Returns None for an 8-bit grey or colour one, which OpenCV reads correctly."""
    with require('tifffile', 'Reading a TIFF').TiffFile(io.BytesIO(content)) as file:
        if not file.series:
            raise ValueError(_DAMAGED)
        series = file.series[0]
        page = series.keyframe
        _check_tiff_shape(series)
        if _is_8_bit_picture(series) or page.photometric.name not in _BAND_PHOTOMETRICS:
            return None
        pixels = _bands_last(series.asarray(), series.axes)
        if pixels.dtype.kind not in 'buif':
            raise ValueError(f'its values are of the type {pixels.dtype}')
        if 'GDAL_NODATA' in page.tags and pixels.dtype != np.uint8:
            pixels = np.where(pixels == page.nodata, np.float32('nan'), pixels.astype(np.float32))
        if pixels.dtype.kind == 'f':  # the type's extremes often mark "no data"
            pixels = np.where(np.abs(pixels) > np.float64(1e30), np.nan, pixels).astype(np.float32)
        pixels = upright(pixels, page.tags.valueof('Orientation', 1))
        declares_alpha = tuple(page.extrasamples[-1:]) in _ALPHAS

    with_alpha = None
    if pixels.shape[2:] in ((2,), (4,)) and (declares_alpha or _is_opaque(pixels[..., -1])):
        pixels, with_alpha = pixels[..., :-1], np.ascontiguousarray(pixels)
    pixels = standard_bands(pixels)
    if pixels.shape[2] == 3:
        pixels = pixels[..., ::-1]
    return Decoded(np.ascontiguousarray(pixels), False, with_alpha)


def _check_tiff_shape(series: Any) -> None:
    """Refuse, from its header alone, a TIFF that is too large or is not one image."""
    sides = [side for side in series.shape if side > 1]
    if math.prod(sorted(sides)[-2:]) > limits.PIXELS:
        raise ValueError(_TOO_LARGE)
    if len(sides) > 3:
        raise ValueError(f'it is a stack of shape {series.shape}. Save each image by itself')
    without_memory = np.broadcast_to(0, series.shape)
    bands = np.atleast_3d(_bands_last(without_memory, series.axes)).shape[2]
    if bands > limits.BANDS:
        raise ValueError(f'it has {bands} bands, and the limit is {limits.BANDS}')


def _is_8_bit_picture(series: Any) -> bool:
    page = series.keyframe
    is_grey = page.samplesperpixel == 1
    is_colour = page.samplesperpixel == 3 and page.photometric.name != 'MINISBLACK'
    is_8_bit = page.bitspersample <= 8 and series.dtype.kind != 'i'
    return len(series) == 1 and (is_grey or is_colour) and is_8_bit


def _bands_last(pixels: np.ndarray, axes: str) -> np.ndarray:
    while pixels.ndim > 3:
        single = pixels.shape.index(1)
        pixels, axes = pixels.squeeze(single), axes[:single] + axes[single + 1 :]
    if pixels.ndim == 2 or axes[-1] in 'SC':
        return pixels
    # tifffile saves an (H, W, 6) array as H pages of W x 6, and calls its axes 'QYX'.
    is_last = axes[0] == 'Q' and pixels.shape[2] < pixels.shape[0]
    return pixels if is_last else np.moveaxis(pixels, 0, 2)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Rotate and mirror the pixels as their EXIF orientation says."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels
