"""Pictures that stay legible when crowded: outlines, and captions only where they hide nothing."""

from __future__ import annotations

import colorsys
import functools
import logging
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from ... import log
from .results import Prediction, patches_of

MOST_CAPTIONS = 20  # with more objects than this, a legend takes the place of their captions
LEGEND_ROWS = 12
Colour = tuple[int, ...]


def draw(pixels: np.ndarray, found: Prediction) -> Image.Image:
    """`pixels` is (H, W, 3) RGB in 8 bits. The picture has the same size."""
    canvas, legend = np.array(pixels, order='C'), {}
    sides = np.sqrt((found.boxes[:, 2:] - found.boxes[:, :2]).prod(1))
    line = max(1, round(max(found.shape) / 1000))
    if len(sides):  # by the objects, so that small ones on a large image are not painted over
        line = int(np.clip(np.median(sides) / 30, 1, line + 1))
    if found.label_map is not None:
        legend = _tint(canvas, found.label_map, len(found.classes), line)
    if len(sides):
        _outline(canvas, found, line)
        labels, counts = np.unique(found.labels, return_counts=True)
        legend = {labels[i]: str(counts[i]) for i in np.argsort(-counts, kind='stable')}

    picture = Image.fromarray(canvas)
    pen, size = ImageDraw.Draw(picture), max(10, round(min(found.shape) / 40))
    if 0 < len(sides) <= MOST_CAPTIONS and np.median(sides) >= 4 * size:
        _captions(pen, found, size)
    elif len(found.classes) > 1 and min(found.shape) >= 10 * size:
        top = 0
        for label, amount in list(legend.items())[:LEGEND_ROWS]:
            text, font = _written(found.classes, label, amount, size)
            top = _tag(pen, (0, top), text, font, colour(label))
    return picture


def colour(index: int) -> Colour:
    """Steps of the golden angle keep neighbouring indices far apart in hue."""
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb((0.5 - index * 0.382) % 1, 0.85, 1))


def _outline(canvas: np.ndarray, found: Prediction, line: int) -> None:
    """A colour for each class. If there is one class, for each object, to part those that touch."""
    for i in reversed(range(len(found.scores))):
        shade = colour(found.labels[i] if len(found.classes) > 1 else i)
        if found.masks is None:
            x1, y1, x2, y2 = found.boxes[i].round().astype(int).tolist()
            cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), shade, line)
        elif (patch := patches_of(found.masks)[i]).pixels.size:
            corner = (int(patch.left), int(patch.top))
            cv2.drawContours(canvas, _contours(patch.pixels), -1, shade, line, offset=corner)


def _tint(canvas: np.ndarray, label_map: np.ndarray, classes: int, line: int) -> dict[Any, str]:
    """Tints and outlines each class. Of two classes, the first is background and left alone."""
    counts = pixel_counts(label_map)
    shown = [label for label in counts if (classes == 2) <= label < classes]
    for label in shown:
        region = label_map == label
        tinted = (0.75 * np.arange(256)[:, None] + 0.25 * np.array(colour(label))).astype(np.uint8)
        cv2.copyTo(cv2.LUT(canvas, tinted[None]), region.view(np.uint8), canvas)
        cv2.drawContours(canvas, _contours(region), -1, colour(label), line)
    shown.sort(key=lambda label: -counts[label])
    return {label: f'{counts[label] / label_map.size:.1%}' for label in shown}


def pixel_counts(label_map: np.ndarray) -> dict[int, int]:
    bins = int(label_map.max()) + 1
    counts = sum(np.bincount(row, minlength=bins) for row in label_map)  # it copies to int64
    return {int(label): int(np.asarray(counts)[label]) for label in np.flatnonzero(counts)}


def _contours(mask: np.ndarray) -> Any:
    return cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]


def _captions(pen: Any, found: Prediction, size: int) -> None:
    """The surest objects first. A caption that would cover another is left out."""
    taken: list[tuple[float, ...]] = []
    for i, (box, label, score) in enumerate(zip(found.boxes, found.labels, found.scores)):
        text, font = _written(found.classes, label, f'{score:.2f}', size)
        width, height = _extent(text, font)
        x, y = max(0, min(int(box[0]), found.shape[1] - width)), max(0, int(box[1]) - height)
        if not any(
            x < x2 and x1 < x + width and y < y2 and y1 < y + height for x1, y1, x2, y2 in taken
        ):
            _tag(pen, (x, y), text, font, colour(label if len(found.classes) > 1 else i))
            taken.append((x, y, x + width, y + height))


def _extent(text: str, font: Any) -> tuple[int, int]:
    return round(font.getlength(text)) + 4, sum(font.getmetrics())


def _tag(pen: Any, corner: tuple[int, int], text: str, font: Any, shade: Colour) -> int:
    """Black text on a colour. Returns the row below it."""
    (x, y), (width, height) = corner, _extent(text, font)
    pen.rectangle((x, y, x + width - 1, y + height - 1), tuple((c + 255) // 2 for c in shade))
    pen.text((x + 2, y), text, 'black', font)
    return y + height


def _written(classes: Sequence[str], label: int, amount: str, size: int) -> tuple[str, Any]:
    name = ' '.join(classes[label].split())
    if (file := _font_for(name)) is None:
        log.once(
            logging.WARNING,
            f'No font here can write the class {name}, so pictures call it "class {label}". '
            'Install one, such as Noto Sans CJK. The JSON has the name',
        )
        return _written({label: f'class {label}'}, label, amount, size)  # type: ignore[arg-type]
    return f'{name} {amount}', ImageFont.truetype(file, size)


@functools.lru_cache(maxsize=1024)
def _font_for(name: str) -> str | None:
    """matplotlib's own font, or else any of the system's that has every letter."""

    def writes(file: str) -> bool:
        try:
            font = FT2Font(file)
        except (OSError, RuntimeError):
            return False
        return font.scalable and all(font.get_char_index(ord(c)) for c in name + '0123456789.%')

    own = str(font_manager.findfont('DejaVu Sans'))
    return (
        own if writes(own) else next(filter(writes, sorted(font_manager.findSystemFonts())), None)
    )


def feature_panels(maps: Sequence[Any], shape: tuple[int, int]) -> Image.Image:
    """Each token's distance from its map's mean. A mean over channels is flat after a norm."""
    panels = []
    for x in maps:
        x = x[0].float()
        contrast = (x - x.mean((1, 2), keepdim=True)).norm(dim=0).cpu().numpy()
        contrast = (contrast - contrast.min()) / max(np.ptp(contrast), 1e-12)
        heat = Image.fromarray(colormaps['jet'](contrast, bytes=True)[..., :3])
        panels.append(np.asarray(heat.resize(shape[::-1], Image.Resampling.NEAREST)))
    return Image.fromarray(np.hstack(panels))
