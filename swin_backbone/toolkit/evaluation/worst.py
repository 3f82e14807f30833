"""The picture of the images that a model gets most wrong. Pixels are (H, W, 3) RGB in 8 bits."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from ..prediction.pictures import Tags, draw
from ..prediction.results import Prediction
from .matching import NOTHING, Pairs

PANEL = 640  # pixels on the longer side
COLOURS = {
    'right': (0, 200, 80),
    'missed': (255, 220, 0),
    'false alarm': (255, 30, 30),
    'wrong class': (40, 110, 255),
}


def to_panel(pixels: np.ndarray, are_labels: bool = False) -> np.ndarray:
    """An image or a label map, resized to fit a panel."""
    size = [math.ceil(side * PANEL / max(pixels.shape[:2])) for side in pixels.shape[1::-1]]
    method = cv2.INTER_NEAREST_EXACT if are_labels else cv2.INTER_AREA
    return cv2.resize(pixels, size, interpolation=method)


def objects(pixels: np.ndarray, pairs: Pairs, shape: tuple, classes: Sequence[str]) -> Image.Image:
    """A panel with each box in its outcome's colour. `shape` is that of the image of the boxes."""
    boxes = (pairs.boxes * PANEL / max(shape)).round().astype(int).tolist()
    captions = []
    for i in np.argsort(pairs.labelled != pairs.found, kind='stable'):  # mistakes on top
        labelled, found, (x1, y1, x2, y2) = pairs.labelled[i], pairs.found[i], boxes[i]
        outcome = 'right' if labelled == found else 'wrong class'
        if NOTHING in (labelled, found):
            outcome = 'missed' if found == NOTHING else 'false alarm'
        cv2.rectangle(pixels, (x1, y1), (x2, y2), COLOURS[outcome], 1 + (labelled != found))
        if labelled != found and max(x2 - x1, y2 - y1) >= PANEL / 25:  # else it hides the object
            label, score = (labelled, '') if found == NOTHING else (found, f'{pairs.scores[i]:.2f}')
            captions.append((label, score, COLOURS[outcome], (x1, y1)))
    tags = Tags(Image.fromarray(pixels), classes)
    for caption in captions:
        tags.add(*caption)
    return tags.picture


def segments(
    pixels: np.ndarray, labelled: np.ndarray, found: np.ndarray, classes: tuple[str, ...]
) -> list[Image.Image]:
    """Three panels: the labelled map, the found one, and in red where they differ."""
    pixels = cv2.resize(pixels, found.shape[::-1])
    panels = [draw(pixels, Prediction(classes, x.shape, label_map=x)) for x in (labelled, found)]
    pixels[(labelled != found) & (labelled < len(classes))] = COLOURS['false alarm']
    return [*panels, Image.fromarray(pixels)]


def sheet(panels: Sequence[tuple[str, Image.Image]], has_objects: bool) -> Figure:
    """The panels under their titles, three in a row."""
    rows, height = math.ceil(len(panels) / 3), max(panel.height for _, panel in panels)
    figure = Figure((3 * PANEL / 100 + 0.5, rows * (height / 100 + 0.5) + 0.5), 100)
    figure.set_layout_engine('constrained')
    for place, (title, panel) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, 3, place, xticks=[], yticks=[])
        axes.imshow(panel)
        axes.set_title(title.encode(errors='replace').decode(), parse_math=False)
    if has_objects:
        keys = [Patch(color=f'#{bytes(rgb).hex()}', label=name) for name, rgb in COLOURS.items()]
        figure.legend(handles=keys, loc='outside upper center', ncols=len(keys), fontsize='large')
    return figure
