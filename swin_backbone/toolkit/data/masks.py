"""Label maps: reading one, and finding which class each of their values means."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...errors import UsageError
from . import limits, outlines
from .folders import some
from .labels import Data, Item

IGNORED = 255
_MOST_UNNAMED = 20  # more values than this are shades of grey or numbers of objects

# Pillow reads masks for mmseg too, on every rank, and by default refuses 179 megapixels.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, limits.PIXELS)


def inspect_mask(item: Item, mask: Path) -> dict[str, object]:
    """Return the fields of the item that its mask decides."""
    pixels, is_stock = _read(mask, item)
    values = np.flatnonzero(Image.fromarray(pixels).histogram()).tolist()
    checksum = zlib.crc32(np.ascontiguousarray(pixels).data)
    with Image.open(mask) as opened:
        palette = np.reshape(opened.getpalette() or (), (-1, 3)).tolist()
    colours = [[v, *rgb] for v, rgb in enumerate(palette) if v in values and rgb != [v] * 3]
    return dict(mask_values=values, mask_checksum=checksum, is_stock_mask=is_stock, palette=colours)


def name_values(data: Data, classes: Sequence[str], may_be_binary: bool = True) -> None:
    """Set the data's classes, and what each value of a mask means."""
    colours: dict[int, list[int]] = {}
    for item in data.items:
        if any(colours.setdefault(v, rgb) != rgb for v, *rgb in item.palette if v != IGNORED):
            raise UsageError(f'{item.mask} has another palette than earlier masks. Give all one')
    seen = frozenset().union(*(item.mask_values for item in data.items))
    data.task, data.mask_lookup = 'semantic', np.arange(256, dtype=np.uint8)
    if may_be_binary and IGNORED in seen and seen <= {0, IGNORED}:
        data.classes = list(classes or ('background', 'foreground'))
        if len(data.classes) != 2:
            raise UsageError(
                f'the masks in {data.path} have only the values 0 and 255, which make two classes, '
                f'but the classes are {some(classes)}. Give --classes background NAME'
            )
        data.format, data.mask_lookup[IGNORED] = 'masks of 0 and 255', 1
        return

    values = sorted(seen - {IGNORED})
    if not classes and (len(values) > _MOST_UNNAMED or values != list(range(len(values)))):
        raise UsageError(
            f'the masks in {data.path} have the values {some(values, 8)}. A mask holds class '
            'numbers from 0 up: if these are such, name each with --classes'
        )
    data.classes = list(classes or ['background', *(f'class_{value}' for value in values[1:])])
    for item in data.items:
        check_values(item, data.classes)
        reason = 'masks have only 0 and 255. As other masks have class numbers, 255 is ignored'
        data.notes.add(reason, item.mask, item.mask_values == {0, IGNORED})


def check_values(item: Item, classes: Sequence[str], ignored: Collection[int] = ()) -> None:
    if beyond := sorted(item.mask_values - {IGNORED, *ignored, *range(len(classes))}):
        raise UsageError(
            f'{item.mask} has the values {some(beyond)}, but the {len(classes)} classes '
            f'({some(classes)}) are numbered from 0 to {len(classes) - 1}. '
            'The background is a class too'
        )


def classes_in(data: Data, item: Item) -> set[str]:
    """Return the item's classes. A map painted from outlines is taken to have some background."""
    if data.task != 'semantic':
        return item.class_names()
    if data.mask_lookup is None:
        return {data.classes[0], *item.class_names()}
    numbers = data.mask_lookup[sorted(item.mask_values)].tolist()
    return {data.classes[number] for number in numbers if number < len(data.classes)}


def label_map(data: Data, item: Item) -> np.ndarray:
    """Return (H, W) uint8 classes. Outlines are painted in their order, and crowds are ignored."""
    if item.mask and data.mask_lookup is not None:
        return data.mask_lookup[_read(item.mask, item)[0]]
    labels = np.zeros(item.size[::-1], np.uint8)
    for shape in item.shapes:
        number = IGNORED if shape.is_crowd else data.classes.index(shape.name)
        labels[outlines.decode(shape.outline, item.size)] = number
    return labels


def sample_maps(data: Data, count: int) -> list[np.ndarray]:
    """Return up to `count` label maps, spread evenly over the first split."""
    return [label_map(data, item) for item in data.measured[:: -(-len(data.measured) // count)]]


def _read(mask: Path, item: Item) -> tuple[np.ndarray, bool]:
    """Return the values, and whether mmseg reads the same from the file."""
    try:
        with Image.open(mask) as opened:
            is_turned, is_lossy = opened.getexif().get(0x0112, 1) > 1, opened.format == 'JPEG'
            mode, pixels = opened.mode, np.asarray(ImageOps.exif_transpose(opened))
    except FileNotFoundError:
        raise UsageError(f'the image {item.path} has no mask {mask}') from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f'the mask {mask} cannot be read: {error}') from error
    if (size := pixels.shape[1::-1]) != item.size:
        raise UsageError(f'{mask} is {size} in size, but {item.path} is {item.size}')
    is_stock = pixels.ndim == 2 and not is_turned and not is_lossy
    if pixels.ndim == 3:
        if mode != 'LA' and (pixels[..., 1:3] != pixels[..., :1]).any():
            raise UsageError(
                f'{mask} is an {mode} picture in colours, but a mask needs one class number for '
                'each pixel: save it in greyscale or with a palette'
            )
        pixels = pixels[..., 0]
    if is_lossy:
        if 0 < pixels.max() < 64 or ((pixels > 64) & (pixels < 192)).mean() > 0.05:
            raise UsageError(f'{mask} is a JPEG, which does not keep class numbers. Use PNG')
        pixels = (pixels > 127) * np.uint8(255)
    if pixels.dtype == np.uint16 and pixels.max() == 65535 and np.isin(pixels, (0, 65535)).all():
        pixels, is_stock = pixels >> 8, False
    values = pixels.astype(np.uint8, copy=False)
    if pixels.dtype not in (np.uint8, bool) and (values != pixels).any():
        raise UsageError(f'{mask} has the value {pixels[values != pixels][0]}, which is no class')
    return values, is_stock
