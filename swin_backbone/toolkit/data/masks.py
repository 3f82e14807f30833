"""Reading a mask's file, and making the label map that a segmenter gets for an image."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ...errors import UsageError
from . import limits, outlines
from .labels import IDENTITY, IGNORE_INDEX, Data, LabelledImage, Mask

GREYS = [f'#{value * 0x10101:06x}' for value in range(256)]
_RGB_TO_NUMBER = np.array([2**16, 2**8, 1], np.int32)
_EXIF_ORIENTATION = 0x0112

# Pillow reads masks for mmseg too, on every rank, and by default refuses 179 megapixels.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.PIXELS)


class _DecodedMask(NamedTuple):
    pixels: np.ndarray  # (H, W) uint8
    palette: np.ndarray  # 0xRRGGBB for each value; empty if the file has no colours
    is_plain: bool  # whether mmseg reads the same pixels from the file


def scan_mask(path: Path, image: LabelledImage) -> Mask:
    """Decode the mask of an image whose size is known, and return what it holds."""
    pixels, palette, is_plain = _decode_mask(path, image)
    values = np.flatnonzero(Image.fromarray(pixels).histogram()).tolist()
    colours = []
    if palette.size:
        highest = max({0, *values} - {IGNORE_INDEX})
        colours = [f'#{colour:06x}' for colour in np.pad(palette, (0, 256))[: highest + 1]]
    if len(colours) > 1 and colours == GREYS[: len(colours)]:
        colours = []
    checksum = zlib.crc32(np.ascontiguousarray(pixels).data)
    return Mask(path, frozenset(values), tuple(colours), checksum, is_plain)


def label_map(data: Data, image: LabelledImage) -> np.ndarray:
    """Return (H, W) uint8 classes. Outlines are painted in their order, and crowds are ignored."""
    if image.mask:
        lookup = np.frombuffer(image.mask.lookup or IDENTITY, np.uint8)
        return lookup[_decode_mask(image.mask.path, image).pixels]
    labels = np.zeros(image.size[::-1], np.uint8)
    for instance in image.instances:
        number = IGNORE_INDEX if instance.is_crowd else data.classes.index(instance.name)
        labels[outlines.decode(instance.outline, image.size)] = number
    return labels


def sample_label_maps(data: Data, most: int) -> Iterator[np.ndarray]:
    """Return up to `most` label maps, evenly spaced, and one more for each class that they lack."""
    images = list(data.main_split[:: math.ceil(len(data.main_split) / most)])
    seen = {name for image in images for name in data.classes_in(image)}
    for image in data.main_split:
        names = data.classes_in(image)
        if not names <= seen:
            images.append(image)
            seen |= names
    return (label_map(data, image) for image in images)


def _decode_mask(path: Path, image: LabelledImage) -> _DecodedMask:
    try:
        with Image.open(path) as file:
            is_rotated = file.getexif().get(_EXIF_ORIENTATION, 1) > 1
            is_jpeg, is_grey_with_alpha = file.format == 'JPEG', file.mode == 'LA'
            pixels = np.asarray(ImageOps.exif_transpose(file))
            palette = np.array(file.getpalette() or (), int).reshape(-1, 3) @ _RGB_TO_NUMBER
    except FileNotFoundError:
        raise UsageError(f'the image {image.path} has no mask {path}') from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f'the mask {path} cannot be read: {error}') from error
    size = pixels.shape[1::-1]
    if size != image.size:
        raise UsageError(f'{path} is {size} in size, but {image.path} is {image.size}')

    is_plain = pixels.ndim == 2 and not is_rotated and not is_jpeg
    if pixels.ndim == 3:
        if is_grey_with_alpha or (pixels[..., 1:3] == pixels[..., :1]).all():
            pixels = pixels[..., 0]
        else:
            colours = pixels[..., :3] @ _RGB_TO_NUMBER
            palette = np.unique(colours)
            if is_jpeg or len(palette) > IGNORE_INDEX:
                raise UsageError(f'{path} is a JPEG or has blended colours, which name no class')
            pixels = np.searchsorted(palette, colours).astype(np.uint8)
    if is_jpeg:
        pixels = _black_and_white(pixels, path)
    if pixels.dtype == np.uint16 and pixels.max() == 65535 and np.isin(pixels, (0, 65535)).all():
        pixels, is_plain = pixels >> 8, False

    as_bytes = pixels.astype(np.uint8, copy=False)
    if pixels.dtype not in (np.uint8, bool) and (as_bytes != pixels).any():
        raise UsageError(f'{path} has the value {pixels[as_bytes != pixels][0]}, which is no class')
    return _DecodedMask(as_bytes, palette, is_plain)


def _black_and_white(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Round a JPEG's pixels to 0 and 255, or refuse it if it seems to hold other values."""
    has_class_numbers = 0 < pixels.max() < 64
    has_greys = ((pixels > 64) & (pixels < 192)).mean() > 0.05
    if has_class_numbers or has_greys:
        raise UsageError(f'{path} is a JPEG, which does not keep class numbers. Use PNG')
    return np.where(pixels > 127, np.uint8(255), np.uint8(0))
