"""Drawing the images that a model gets most wrong. Pixels are (H, W, 3) RGB in 8 bits."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from ..prediction.pictures import CaptionWriter, draw
from ..prediction.results import Prediction
from .matching import NOTHING, Matches

PANEL = 640  # pixels on the longer side
COLOURS = {
    'correct': (0, 200, 80),
    'missed': (255, 220, 0),
    'false positive': (255, 30, 30),
    'wrong class': (40, 110, 255),
}


def to_panel(pixels: np.ndarray, are_labels: bool = False) -> np.ndarray:
    """Return an image or a label map, resized to fit a panel."""
    size = [math.ceil(side * PANEL / max(pixels.shape[:2])) for side in pixels.shape[1::-1]]
    method = cv2.INTER_NEAREST_EXACT if are_labels else cv2.INTER_AREA
    return cv2.resize(pixels, size, interpolation=method)


def object_panel(
    pixels: np.ndarray, matches: Matches, shape: tuple[int, int], classes: Sequence[str]
) -> Image.Image:
    """Return a panel with each box in its outcome's colour. `shape` is the original image's."""
    boxes = (matches.boxes * PANEL / max(shape)).round().astype(int).tolist()
    captions = []
    for i in np.argsort(matches.labelled != matches.predicted, kind='stable'):  # mistakes on top
        labelled, predicted, (x1, y1, x2, y2) = matches.labelled[i], matches.predicted[i], boxes[i]
        outcome = _outcome(labelled, predicted)
        colour = COLOURS[outcome]
        cv2.rectangle(pixels, (x1, y1), (x2, y2), colour, 1 if outcome == 'correct' else 2)
        if outcome == 'correct' or max(x2 - x1, y2 - y1) < PANEL / 25:  # a caption would hide it
            continue
        if outcome == 'missed':
            captions.append((labelled, '', colour, (x1, y1)))
        else:
            captions.append((predicted, f'{matches.scores[i]:.2f}', colour, (x1, y1)))
    writer = CaptionWriter(Image.fromarray(pixels), classes)
    for caption in captions:
        writer.add(*caption)
    return writer.picture


def label_map_panels(
    pixels: np.ndarray, labelled: np.ndarray, predicted: np.ndarray, classes: tuple[str, ...]
) -> list[Image.Image]:
    """Return three panels: the labelled map, the predicted one, and in red where they differ."""
    pixels = cv2.resize(pixels, predicted.shape[::-1])
    maps = (Prediction(classes, one.shape, label_map=one) for one in (labelled, predicted))
    panels = [draw(pixels, one) for one in maps]
    pixels[(labelled != predicted) & (labelled < len(classes))] = COLOURS['false positive']
    return [*panels, Image.fromarray(pixels)]


def figure_of(panels: Sequence[tuple[str, Image.Image]], with_legend: bool) -> Figure:
    """Return the panels under their titles, three in a row."""
    rows, height = math.ceil(len(panels) / 3), max(panel.height for _, panel in panels)
    figure = Figure((3 * PANEL / 100 + 0.5, rows * (height / 100 + 0.5) + 0.5), dpi=100)
    figure.set_layout_engine('constrained')
    for number, (title, panel) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, 3, number, xticks=[], yticks=[])
        axes.imshow(panel)
        axes.set_title(title.encode(errors='replace').decode(), parse_math=False)
    if with_legend:
        keys = [Patch(color=f'#{bytes(rgb).hex()}', label=name) for name, rgb in COLOURS.items()]
        figure.legend(handles=keys, loc='outside upper center', ncols=len(keys), fontsize='large')
    return figure


def _outcome(labelled: int, predicted: int) -> str:
    if predicted == NOTHING:
        return 'missed'
    if labelled == NOTHING:
        return 'false positive'
    return 'correct' if labelled == predicted else 'wrong class'
