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


def draw(pixels: np.ndarray, found: Prediction) -> Image.Image:
    """The image with the prediction on it, at its own size. `pixels` is (H, W, 3) RGB in 8 bits."""
    canvas, legend = np.array(pixels, order='C'), {}
    sides = np.sqrt((found.boxes[:, 2:] - found.boxes[:, :2]).prod(1))
    line = max(1, round(max(found.shape) / 1000))
    if len(sides):  # by the objects, so that small ones on a large image are not painted over
        line = int(np.clip(np.median(sides) / 30, 1, line + 1))
    if found.label_map is not None:
        legend = _tint(canvas, found.label_map, len(found.classes), line)
    legend.update({label: str(count) for label, count in label_counts(found.labels).items()})
    # A colour for each class. If there is one class, for each object, to part those that touch.
    shades = [*map(colour, found.labels if len(found.classes) > 1 else range(len(sides)))]
    for i in reversed(range(len(sides))):  # the surest on top
        if found.masks is None:
            x1, y1, x2, y2 = found.boxes[i].round().astype(int).tolist()
            cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), shades[i], line)
        elif (patch := found.masks.patches[i]).pixels.size:
            _outline(canvas, patch.pixels, shades[i], line, (int(patch.left), int(patch.top)))

    tags = Tags(Image.fromarray(canvas), found.classes)
    if len(found.classes) > 1 and min(found.shape) >= 10 * tags.size:
        for label, amount in legend.items():
            tags.add(label, f'({amount})', colour(label))
    if 0 < len(sides) <= MOST_CAPTIONS and np.median(sides) >= 4 * tags.size:
        for box, label, score, shade in zip(found.boxes, found.labels, found.scores, shades):
            tags.add(label, f'{score:.2f}', shade, above=(int(box[0]), int(box[1])))
    return tags.picture


def colour(index: int) -> Colour:
    """RGB. Hues step by the golden angle. After eight they grow close, so the tone changes."""
    tone = [(0.85, 1), (1, 0.6), (0.4, 1)][index // 8 % 3]
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb((0.5 - index * 0.382) % 1, *tone))


def label_counts(labels: np.ndarray) -> dict[int, int]:
    """How often each label occurs, in the order of the labels."""
    return dict(zip(*(column.tolist() for column in np.unique(labels, return_counts=True))))


def feature_panels(maps: Sequence[Tensor], width: int, height: int) -> Image.Image:
    """The maps side by side, each at this size, as every token's distance from the mean one."""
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
    for label, count in label_counts(label_map).items():
        if (classes == 2) <= label < classes:
            region, shares[label] = label_map == label, f'{count / label_map.size:.1%}'
            tinted = 0.75 * np.arange(256)[None, :, None] + 0.25 * np.array(colour(label))
            cv2.copyTo(cv2.LUT(canvas, tinted.astype(np.uint8)), region.view(np.uint8), canvas)
            _outline(canvas, region, colour(label), line, (0, 0))
    return shares


def _outline(canvas: np.ndarray, mask: np.ndarray, shade: Colour, line: int, at: tuple) -> None:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(canvas, contours, -1, shade, line, offset=at)


class Tags:
    """Writes class names on a picture, on their colours, and never one over another."""

    def __init__(self, picture: Image.Image, classes: Sequence[str]) -> None:
        self.picture, self.classes = picture, classes
        self.size = max(10, round(min(picture.size) / 40))
        self.taken: list[tuple[int, int, int, int]] = []

    def add(self, label: int, amount: str, shade: Colour, above: tuple | None = None) -> None:
        """Write a caption above a point, if there is room, or else the legend's next entry."""
        name = ' '.join(self.classes[label].split())
        text = f'{name if _font_for(name) else f"class {label}"} {amount}'
        font = ImageFont.truetype(_font_for(name) or _font_for('class'), self.size)
        width, height = round(font.getlength(text)) + 4, sum(font.getmetrics())
        if above:
            x, y = max(0, min(above[0], self.picture.width - width)), max(0, above[1] - height)
        else:  # the legend runs along the top, and wraps as text does
            _, y, x, _ = self.taken[-1] if self.taken else (0, 0, 0, 0)
            if x and x + width > self.picture.width:
                x, y = 0, max(tag[3] for tag in self.taken)
        right, bottom = x + width, y + height
        if not any(x < c and a < right and y < d and b < bottom for a, b, c, d in self.taken):
            self.taken.append((x, y, right, bottom))
            pen = ImageDraw.Draw(self.picture)
            pen.rectangle((x, y, right - 1, bottom - 1), shade)
            is_light = np.dot(shade, (0.3, 0.6, 0.1)) > 110
            pen.text((x + 2, y), text, 'black' if is_light else 'white', font)


def _fonts() -> Iterator[str]:
    yield font_manager.findfont('DejaVu Sans')  # matplotlib's own
    yield from sorted(font_manager.findSystemFonts())


@functools.lru_cache(maxsize=1024)
def _font_for(name: str) -> str:
    """The file of the first font that has every letter of the name. '' if none has."""
    for file in _fonts():
        with suppress(OSError, RuntimeError):  # not a font that FreeType reads
            font = FT2Font(file)
            if font.scalable and all(font.get_char_index(ord(c)) for c in name + '0123456789.%()'):
                return str(file)
    message = f'No font here can write the class {name}, so pictures give its number'
    log.warning(f'{message}. Install one, such as Noto Sans CJK. The JSON has the name')
    return ''
