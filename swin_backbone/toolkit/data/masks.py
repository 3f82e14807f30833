"""Label maps: reading one, and finding which class each of their values means."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...errors import UsageError
from . import limits, outlines
from .folders import some
from .labels import Data, Item, Notes

IGNORED = 255
_MOST_UNNAMED = 20  # more values than this are shades of grey or numbers of objects
_GREYS = [f'#{value * 0x10101:06x}' for value in range(256)]
_PLACES = np.array([2**16, 2**8, 1], np.int32)  # of red, green and blue in one number

# Pillow reads masks for mmseg too, on every rank, and by default refuses 179 megapixels.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, limits.PIXELS)


def inspect_mask(item: Item, mask: Path) -> dict[str, object]:
    """Return the fields of the item that its mask decides."""
    pixels, palette, is_stock = _read(mask, item)
    values = np.flatnonzero(Image.fromarray(pixels).histogram()).tolist()
    palette = np.pad(palette, (0, 256 if palette.size else 0))[: max({0, *values} - {IGNORED}) + 1]
    colours = [f'#{colour:06x}' for colour in palette]
    return dict(
        mask_values=values,
        mask_checksum=zlib.crc32(np.ascontiguousarray(pixels).data),
        mask_colours=[] if colours[1:] and colours == _GREYS[: len(colours)] else colours,
        is_stock_mask=is_stock,
    )


def name_values(data: Data, classes: Sequence[str], notes: Notes, may_be_binary: bool) -> None:
    """Set the data's classes, and what each value of a mask means."""
    classes = _number_colours(data, classes)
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
        notes.add(reason, item.mask, item.mask_values == {0, IGNORED})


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
        numbers = slice(None) if item.mask_numbers is None else item.mask_numbers
        return data.mask_lookup[numbers][_read(item.mask, item)[0]]
    labels = np.zeros(item.size[::-1], np.uint8)
    for shape in item.shapes:
        number = IGNORED if shape.is_crowd else data.classes.index(shape.name)
        labels[outlines.decode(shape.outline, item.size)] = number
    return labels


def sample_maps(data: Data, count: int) -> Iterator[np.ndarray]:
    """Return up to `count` label maps, spread evenly, and one for each class that they lack."""
    items = data.measured[:: -(-len(data.measured) // count)]
    seen = {name for item in items for name in classes_in(data, item)}
    for item in data.measured:
        if not (names := classes_in(data, item)) <= seen:
            items.append(item)
            seen |= names
    return (label_map(data, item) for item in items)


def _number_colours(data: Data, classes: Sequence[str]) -> Sequence[str]:
    """Give each colour one number, if the masks' own numbers do not agree. Return the classes."""
    coloured = [item for item in data.items if item.mask_colours]
    used = [{value: i.mask_colours[value] for value in i.mask_values - {IGNORED}} for i in coloured]
    pairs = {pair for colours in used for pair in colours.items()}
    seen = sorted({colour for _, colour in pairs})
    differ = not len(dict(pairs)) == len(seen) == len(pairs)
    differ &= all(len(set(colours.values())) == len(colours) for colours in used)
    is_by_colour = differ or any(not i.is_stock_mask for i in coloured) or set(seen) & set(classes)
    if not is_by_colour:
        return classes
    named = data.colours or dict(zip(seen, seen[:_MOST_UNNAMED]))
    order = list(classes) if {*named.values()} <= {*classes} else [*named.values()]
    is_ambiguous = classes and order != list(classes) and not data.colours
    numbers = {colour: order.index(name) for colour, name in named.items() if not is_ambiguous}
    for item in data.items:
        colours = [*item.mask_colours, *_GREYS[len(item.mask_colours) :]]
        if unnamed := sorted({colours[v] for v in item.mask_values - {IGNORED}} - {*numbers}):
            raise UsageError(
                f'the masks tell classes by colour, and {item.mask} has {some(unnamed)}. Name each '
                f'in a labelmap.txt in {data.path}, with lines such as road:128,64,128'
            )
        item.mask_numbers = np.array([numbers.get(colour, IGNORED) for colour in colours])
        item.mask_values = frozenset(item.mask_numbers[sorted(item.mask_values)].tolist())
        item.is_stock_mask = False
    return classes or order


def _read(mask: Path, item: Item) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the values, their colours, and whether mmseg reads the same from the file."""
    try:
        with Image.open(mask) as opened:
            is_turned, is_lossy = opened.getexif().get(0x0112, 1) > 1, opened.format == 'JPEG'
            mode, pixels = opened.mode, np.asarray(ImageOps.exif_transpose(opened))
            palette = np.array(opened.getpalette() or (), int).reshape(-1, 3) @ _PLACES
    except FileNotFoundError:
        raise UsageError(f'the image {item.path} has no mask {mask}') from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f'the mask {mask} cannot be read: {error}') from error
    if (size := pixels.shape[1::-1]) != item.size:
        raise UsageError(f'{mask} is {size} in size, but {item.path} is {item.size}')
    is_stock = pixels.ndim == 2 and not is_turned and not is_lossy
    if pixels.ndim == 3 and mode != 'LA' and (pixels[..., 1:3] != pixels[..., :1]).any():
        palette = np.unique(colours := pixels[..., :3] @ _PLACES)
        if is_lossy or len(palette) > IGNORED:
            raise UsageError(f'{mask} is a JPEG or has blended colours, which tell no class')
        pixels = np.searchsorted(palette, colours).astype(np.uint8)
    pixels = pixels[..., 0] if pixels.ndim == 3 else pixels
    if is_lossy:
        if 0 < pixels.max() < 64 or ((pixels > 64) & (pixels < 192)).mean() > 0.05:
            raise UsageError(f'{mask} is a JPEG, which does not keep class numbers. Use PNG')
        pixels = (pixels > 127) * np.uint8(255)
    if pixels.dtype == np.uint16 and pixels.max() == 65535 and np.isin(pixels, (0, 65535)).all():
        pixels, is_stock = pixels >> 8, False
    values = pixels.astype(np.uint8, copy=False)
    if pixels.dtype not in (np.uint8, bool) and (values != pixels).any():
        raise UsageError(f'{mask} has the value {pixels[values != pixels][0]}, which is no class')
    return values, palette, is_stock
