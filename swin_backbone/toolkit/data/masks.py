"""Bringing a mask to one byte a pixel, and making the label map that a segmenter gets."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...errors import UsageError
from . import outlines, shades
from .labels import IDENTITY, IGNORE_INDEX, Data, LabelledImage, Mask
from .mask_colours import GREYS
from .mask_files import RGB_TO_NUMBER, read_mask


class _DecodedMask(NamedTuple):
    pixels: np.ndarray  # (H, W) uint8
    palette: np.ndarray  # 0xRRGGBB for each value; empty if the file has no colours
    is_plain: bool  # whether mmseg reads the same pixels from the file
    no_data: float | None
    missing: np.ndarray | None  # (H, W) bools: which pixels have no data. They hold 255


def scan_mask(path: Path, image: LabelledImage) -> Mask:
    """Decode the mask of an image whose size is known, and return what it holds."""
    pixels, palette, is_plain, no_data, missing = _decode_mask(path, image)
    pixels = np.ascontiguousarray(pixels)
    where = None if missing is None else Image.fromarray(~missing)
    values = frozenset(np.flatnonzero(Image.fromarray(pixels).histogram(where)).tolist())
    colours = []
    if palette.size:
        highest = max({0, *values} - {IGNORE_INDEX})
        colours = [f'#{colour:06x}' for colour in np.pad(palette, (0, 256))[: highest + 1]]
    if len(colours) > 1 and colours == GREYS[: len(colours)]:
        colours = []
    solid = shades.solid_values(pixels) & values
    return Mask(path, values, tuple(colours), zlib.crc32(pixels.data), is_plain, solid, no_data)


def label_map(data: Data, image: LabelledImage) -> np.ndarray:
    """Return (H, W) uint8 classes. Outlines are painted in their order, and crowds are ignored."""
    if image.mask:
        lookup = np.frombuffer(image.mask.lookup or IDENTITY, np.uint8)
        decoded = _decode_mask(image.mask.path, image)
        labels = lookup[decoded.pixels]
        if decoded.missing is not None:
            labels[decoded.missing] = IGNORE_INDEX
        return labels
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
    if not path.exists():
        raise UsageError(f'the image {image.path} has no mask {path}')
    stored = read_mask(path)
    pixels, palette, is_plain, missing = (
        stored.pixels,
        stored.palette,
        stored.is_plain,
        stored.missing,
    )
    size = pixels.shape[1::-1]
    if size != image.size:
        raise UsageError(f'{path} is {size} in size, but {image.path} is {image.size}')

    if pixels.ndim == 3:
        if stored.is_jpeg:
            raise UsageError(f'{path} is a JPEG, which does not keep colours. Use PNG')
        pixels, palette = _with_palette(pixels, path)
    elif stored.is_jpeg:
        pixels = _black_and_white(pixels, path)
    if missing is not None:
        pixels = np.where(missing, 0, pixels)
    if pixels.dtype == np.uint16 and pixels.max() == 65535 and np.isin(pixels, (0, 65535)).all():
        pixels, is_plain = pixels >> 8, False
    pixels = _as_bytes(pixels, path)
    if missing is not None:
        pixels[missing] = IGNORE_INDEX
        is_plain = is_plain and np.array_equal(pixels, stored.pixels)
    return _DecodedMask(pixels, palette, is_plain, stored.no_data, missing)


def _as_bytes(pixels: np.ndarray, path: Path) -> np.ndarray:
    if pixels.dtype in (np.uint8, bool):
        return pixels.astype(np.uint8, copy=False)
    as_bytes = pixels.clip(0, 255).astype(np.uint8)
    others = pixels[as_bytes != pixels]
    if not others.size:
        return as_bytes
    remedy = 'Set such pixels to 255, or declare the value as "no data", to have them ignored'
    if 0 < others[0] < 255:
        remedy = 'Round the mask to class numbers'
    elif others[0] > 255:
        remedy += '. If the values number objects, give --mask-values objects'
    raise UsageError(f'{path} has the value {others[0]}, which is no class. {remedy}')


def _with_palette(rgb: np.ndarray, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return (H, W) indices and their colours. Too many shades of two colours become 255."""
    if rgb.dtype == np.uint16 and rgb.max() > 255:
        rgb = rgb >> 8
    colours = _as_bytes(rgb, path) @ RGB_TO_NUMBER
    palette = np.unique(colours)
    indices = np.searchsorted(palette, colours)
    if len(palette) <= IGNORE_INDEX:
        return indices.astype(np.uint8), palette

    palette_rgb = (palette[:, None] // RGB_TO_NUMBER % 256).astype(float)
    ends = shades.ends_of(palette_rgb, palette_rgb)
    if ends is None:
        raise UsageError(
            f'{path} has {len(palette)} colours, so most name no class. Save it without '
            'smoothing. If each colour is an object, give --mask-values objects'
        )
    steps = (shades.fractions(palette_rgb, ends).clip(0, 1) * (IGNORE_INDEX - 1)).round()
    ramp = np.linspace(ends[0], ends[1], IGNORE_INDEX).round().astype(int)
    return steps.astype(np.uint8)[indices], ramp @ RGB_TO_NUMBER


def _black_and_white(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Round a JPEG's pixels to 0 and 255, or refuse it if it seems to hold other values."""
    has_class_numbers = 0 < pixels.max() < 64
    has_greys = ((pixels > 64) & (pixels < 192)).mean() > 0.05
    if has_class_numbers or has_greys:
        raise UsageError(f'{path} is a JPEG, which does not keep class numbers. Use PNG')
    return np.where(pixels > 127, np.uint8(255), np.uint8(0))
