"""Pictures that stay legible when crowded: outlines, a legend, and captions where there is room."""

from __future__ import annotations

import colorsys
import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress

import cv2
import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ... import log
from .results import Prediction

MOST_CAPTIONS = 20  # more objects than this get none
Colour = tuple[int, ...]
Rectangle = tuple[int, int, int, int]  # left, top, right, bottom


def displayable(pixels: np.ndarray, is_bgr: bool) -> np.ndarray:
    """Return (H, W, 3) RGB in 8 bits. Of other than three bands, the first are taken as RGB."""
    bands = pixels.shape[2]
    if bands != 3:
        pixels = pixels[..., [0, 1 % bands, 2 % bands]]
    elif is_bgr:
        pixels = pixels[..., ::-1]
    return np.ascontiguousarray(pixels.clip(0, 255), np.uint8)


def draw(pixels: np.ndarray, prediction: Prediction) -> Image.Image:
    """Return the image with the prediction on it. `pixels` is (H, W, 3) RGB in 8 bits."""
    canvas, classes, boxes = np.array(pixels, order='C'), prediction.classes, prediction.boxes
    sizes = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
    line = max(1, round(max(prediction.shape) / 1000))
    if len(boxes):  # by the objects, so that small ones on a large image are not painted over
        line = int(np.clip(np.median(sizes) / 30, 1, line + 1))

    legend = {}  # each class's share of the pixels, or its count of objects
    if prediction.label_map is not None:
        legend = _tint(canvas, prediction.label_map, len(classes), line)
    legend.update({label: str(count) for label, count in label_counts(prediction.labels).items()})
    # A colour for each class. If there is one class, for each object, to part those that touch.
    colours = [*map(colour, prediction.labels if len(classes) > 1 else range(len(boxes)))]
    for i in reversed(range(len(boxes))):  # the highest score on top
        if prediction.masks is None:
            x1, y1, x2, y2 = boxes[i].round().astype(int).tolist()
            cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), colours[i], line)
            continue
        left, top, mask = prediction.masks.patches[i]
        if mask.size:
            _outline(canvas, mask, colours[i], line, (int(left), int(top)))

    writer = CaptionWriter(Image.fromarray(canvas), classes)
    if len(classes) > 1 and min(prediction.shape) >= 10 * writer.font_size:
        for label, amount in legend.items():
            writer.add(label, f'({amount})', colour(label))
    if 0 < len(boxes) <= MOST_CAPTIONS and np.median(sizes) >= 4 * writer.font_size:
        for box, label, score, fill in zip(boxes, prediction.labels, prediction.scores, colours):
            writer.add(label, f'{score:.2f}', fill, above=(int(box[0]), int(box[1])))
    return writer.picture


def colour(index: int) -> Colour:
    """Return RGB. Hues are the golden angle apart. After eight they grow close, so tones change."""
    tone = [(0.85, 1), (1, 0.6), (0.4, 1)][index // 8 % 3]
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb((0.5 - index * 0.382) % 1, *tone))


def label_counts(labels: np.ndarray) -> dict[int, int]:
    """Return how often each label occurs, in the order of the labels."""
    return dict(zip(*(column.tolist() for column in np.unique(labels, return_counts=True))))


def feature_panels(maps: Sequence[Tensor], width: int, height: int) -> Image.Image:
    """Return the maps side by side, each at this size, as every token's distance from the mean."""
    panels = []
    for (x,) in maps:  # a mean over the channels would be flat after a norm
        contrast = (x - x.mean((1, 2), keepdim=True)).float().norm(dim=0).cpu().numpy()
        contrast = (contrast - contrast.min()) / max(np.ptp(contrast), 1e-12)
        heat = Image.fromarray(colormaps['jet'](contrast, bytes=True)[..., :3])
        panels.append(np.asarray(heat.resize((width, height), Image.Resampling.NEAREST)))
    return Image.fromarray(np.hstack(panels))


def _tint(canvas: np.ndarray, label_map: np.ndarray, classes: int, line: int) -> dict[int, str]:
    """Tint and outline each class, and return their shares. Of two, the first is background."""
    shares = {}
    first_drawn = 1 if classes == 2 else 0
    for label, count in label_counts(label_map).items():
        if first_drawn <= label < classes:
            shares[label] = f'{count / label_map.size:.1%}'
            region = label_map == label
            tinted = 0.75 * np.arange(256)[None, :, None] + 0.25 * np.array(colour(label))
            cv2.copyTo(cv2.LUT(canvas, tinted.astype(np.uint8)), region.view(np.uint8), canvas)
            _outline(canvas, region, colour(label), line, (0, 0))
    return shares


def _outline(canvas: np.ndarray, mask: np.ndarray, stroke: Colour, line: int, at: tuple) -> None:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(canvas, contours, -1, stroke, line, offset=at)


class CaptionWriter:
    """Writes class names on a picture, on their colours, and never one over another."""

    def __init__(self, picture: Image.Image, classes: Sequence[str]) -> None:
        self.picture, self.classes = picture, classes
        self.font_size = max(10, round(min(picture.size) / 40))
        self._taken: list[Rectangle] = []

    def add(self, label: int, amount: str, fill: Colour, above: tuple | None = None) -> None:
        """Write a caption above a point, if there is room, or else the legend's next entry."""
        name = ' '.join(self.classes[label].split())
        if not _font_for(name):
            name = f'class {label}'
        text, font = f'{name} {amount}', ImageFont.truetype(_font_for(name), self.font_size)
        width, height = round(font.getlength(text)) + 4, sum(font.getmetrics())
        if above:
            x, y = max(0, min(above[0], self.picture.width - width)), max(0, above[1] - height)
        else:
            x, y = self._next_in_legend(width)
        rectangle = x, y, x + width, y + height
        if any(_overlap(rectangle, other) for other in self._taken):
            return
        self._taken.append(rectangle)
        pen = ImageDraw.Draw(self.picture)
        pen.rectangle((x, y, x + width - 1, y + height - 1), fill)
        is_light = np.dot(fill, (0.3, 0.6, 0.1)) > 110
        pen.text((x + 2, y), text, 'black' if is_light else 'white', font)

    def _next_in_legend(self, width: int) -> tuple[int, int]:
        """Return the corner of the next entry. The legend runs along the top, and wraps."""
        if not self._taken:
            return 0, 0
        _, top, right, _ = self._taken[-1]
        if right + width > self.picture.width:
            return 0, max(bottom for *_, bottom in self._taken)
        return right, top


def _overlap(a: Rectangle, b: Rectangle) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _fonts() -> Iterator[str]:
    yield font_manager.findfont('DejaVu Sans')  # matplotlib's own
    yield from sorted(font_manager.findSystemFonts())


@functools.lru_cache(maxsize=1024)
def _font_for(name: str) -> str:
    """Return the file of the first font that has every letter of the name, or ''."""
    for file in _fonts():
        with suppress(OSError, RuntimeError):  # not a font that FreeType reads
            font = FT2Font(file)
            if font.scalable and all(font.get_char_index(ord(c)) for c in name + '0123456789.%()'):
                return str(file)
    message = f'No font here can write the class {name}, so pictures give its number'
    log.warning(f'{message}. Install one, such as Noto Sans CJK. The JSON has the name')
    return ''
