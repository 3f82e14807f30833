"""Drawing training samples with their labels, as the pipeline gives them to the model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from ..data.labels import IGNORE_INDEX
from ..prediction.pictures import CaptionWriter, Colour, colour, displayable

Places = dict[int, tuple[int, int]]  # for each label that is drawn, a point on it

_SIDE, _COLUMNS, _GAP = 400, 4, 6  # of a panel; panels in a row; pixels between them
_FONT_SIZE, _LEGEND_ROW = 14, 22
_MOST_TOLD_BY_COLOUR = 6  # classes. Of more, each is also named once in every panel
_IGNORED = (150, 150, 150)
_OPACITY = 0.2  # of the colour on a class's pixels


class Panel(NamedTuple):
    """One sample, drawn."""

    picture: Image.Image
    names: frozenset[str]  # of the classes that it has
    has_ignored: bool  # objects or pixels


def labels_in(packed: dict[str, Any]) -> set[int]:
    """Return the labels of a sample's objects and pixels."""
    sample, labels = packed['data_samples'], set()
    if 'gt_sem_seg' in sample:
        labels.update(np.unique(sample.gt_sem_seg.values()[0].numpy()).tolist())
    if 'gt_instances' in sample:
        labels.update(np.asarray(sample.gt_instances.get('labels', ())).tolist())
    return labels


def draw_panel(packed: dict[str, Any], classes: tuple[str, ...], is_bgr: bool) -> Panel:
    """Return the panel of what `PackDetInputs` or `PackSegInputs` gave."""
    sample = packed['data_samples']
    pixels = displayable(packed['inputs'].permute(1, 2, 0).numpy(), is_bgr)
    factor = _SIDE / max(pixels.shape[:2])
    size = [max(round(side * factor), 1) for side in pixels.shape[1::-1]]
    canvas = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)

    places: Places = {}
    has_ignored = False
    if 'gt_sem_seg' in sample:
        (label_maps,) = sample.gt_sem_seg.values()
        places = _draw_label_map(canvas, label_maps[0].numpy())
        has_ignored = bool((label_maps == IGNORE_INDEX).any())
    ignored, objects = sample.get('ignored_instances'), sample.get('gt_instances')
    if ignored is not None and len(ignored):
        has_ignored = True
        _draw_objects(canvas, ignored, [_IGNORED] * len(ignored), factor)
    if objects is not None and len(objects):
        labels = objects.labels.tolist()
        places.update(zip(labels, _draw_objects(canvas, objects, [*map(colour, labels)], factor)))
    places = {label: place for label, place in places.items() if label < len(classes)}

    drawn = Image.fromarray(canvas)
    if len(classes) > _MOST_TOLD_BY_COLOUR:
        writer = CaptionWriter(drawn, classes)
        for label, place in places.items():
            writer.add(label, '', colour(label), above=place)
    picture = Image.new('RGB', (_SIDE, _LEGEND_ROW + drawn.height), 'white')
    picture.paste(drawn, (0, _LEGEND_ROW))
    file_name = Path(sample.get('img_path') or '').name[-40:]
    if file_name.isascii():  # for another, there may be no font
        _write(picture, [file_name], {0: (255, 255, 255)})
    return Panel(picture, frozenset(classes[label] for label in places), has_ignored)


def join_panels(panels: Sequence[Panel], classes: tuple[str, ...]) -> Image.Image:
    """Return the panels in rows, below a legend of their classes' colours."""
    shown = {name for panel in panels for name in panel.names}
    fills = {label: colour(label) for label, name in enumerate(classes) if name in shown}
    if any(panel.has_ignored for panel in panels):
        fills[len(classes)] = _IGNORED
    columns = max(_COLUMNS, math.ceil(math.sqrt(len(panels))))
    width = columns * (_SIDE + _GAP) - _GAP
    legend = Image.new('RGB', (width, _LEGEND_ROW * (len(fills) + 1)))
    _write(legend, [*classes, '(not learned)'], fills)
    top = (legend.getbbox() or (0, 0, 0, 0))[3]  # where its last row ends

    row_height = max(panel.picture.height for panel in panels) + _GAP
    height = top + math.ceil(len(panels) / columns) * row_height
    picture = Image.new('RGB', (width, height + _GAP), 'white')
    picture.paste(legend.crop((0, 0, width, top)))
    for number, panel in enumerate(panels):
        row, column = divmod(number, columns)
        picture.paste(panel.picture, (column * (_SIDE + _GAP), top + _GAP + row * row_height))
    return picture


def _draw_label_map(canvas: np.ndarray, label_map: np.ndarray) -> Places:
    """Tint each class, and hatch the ignored pixels."""
    places = {}
    for label in np.unique(label_map).tolist():
        region = _resized(label_map == label, canvas)
        if label == IGNORE_INDEX:
            canvas[region & _stripes(canvas)] = _IGNORED
            continue
        _draw_region(canvas, region, colour(label))
        rows, columns = np.nonzero(region)
        places[label] = int(columns[len(rows) // 2]), int(rows[len(rows) // 2])
    return places


def _draw_objects(
    canvas: np.ndarray, objects: Any, colours: list[Colour], factor: float
) -> list[tuple[int, int]]:
    """Draw each object's box, and its mask if it has one. Returns their top left corners."""
    if 'masks' in objects:
        for index, fill in enumerate(colours):
            _draw_region(canvas, _resized(objects.masks[index].to_ndarray()[0], canvas), fill)
    if 'bboxes' not in objects:
        return [(0, 0)] * len(objects)
    boxes = getattr(objects.bboxes, 'tensor', objects.bboxes)  # within mmdet's own box type
    boxes = (boxes * factor).round().int().tolist()
    line = 1 if 'masks' in objects else 2
    for (x1, y1, x2, y2), fill in zip(boxes, colours):
        cv2.rectangle(canvas, (x1, y1), (max(x2 - 1, x1), max(y2 - 1, y1)), fill, line)
    return [(x1, y1) for x1, y1, _, _ in boxes]


def _draw_region(canvas: np.ndarray, region: np.ndarray, fill: Colour) -> None:
    """Tint a region of the canvas, and outline it."""
    canvas[region] = (1 - _OPACITY) * canvas[region] + _OPACITY * np.array(fill)
    inner = cv2.erode(region.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    canvas[region & ~inner] = fill


def _resized(region: np.ndarray, canvas: np.ndarray) -> np.ndarray:
    """Return a mask at the canvas's size. A thin line stays visible."""
    coverage = cv2.resize(
        region.astype(np.float32), canvas.shape[1::-1], interpolation=cv2.INTER_AREA
    )
    return (coverage > 0) & (coverage >= coverage.max() / 4)


def _stripes(canvas: np.ndarray) -> np.ndarray:
    return np.indices(canvas.shape[:2]).sum(0) % 8 < 4


def _write(picture: Image.Image, names: list[str], fills: dict[int, Colour]) -> None:
    """Write the names of these labels along the top, each on its colour."""
    writer = CaptionWriter(picture, names)
    writer.font_size = _FONT_SIZE
    for label, fill in fills.items():
        writer.add(label, '', fill)
