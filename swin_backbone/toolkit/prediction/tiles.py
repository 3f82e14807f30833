"""Cutting a large image into tiles that overlap, and joining what is found in them.

Two tiles saw the same object if their boxes agree within the part that the tiles share. That holds
for an object of any size, cut or not, and never joins two objects that one tile told apart.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from .results import Masks, Patch, Prediction

Tile = tuple[int, int, int, int]  # x1, y1, x2, y2
Detection = tuple[int, int]  # a tile's index, and an object's index within that tile

OVERLAP = 0.25  # at least this share of a tile's side
SAME_OBJECT = 0.5  # IoU, within the part that two tiles share
MARGIN = 0.01  # of a tile's side: a box this near to an edge may be cut by it


def layout(shape: tuple[int, int], size: tuple[int, int] | None) -> list[Tile]:
    """Return tiles of `size` (width, height), evenly spaced and row by row. None makes one tile."""
    width, height = size or shape[::-1]
    spans = itertools.product(_spans(shape[0], height), _spans(shape[1], width))
    return [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in spans]


def middle(tiles: list[Tile]) -> Tile:
    """Return the tile of a layout that is nearest to the middle of the image."""
    return tiles[np.square(tiles - np.mean(tiles, 0)).sum(1).argmin()]


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    side = min(side, length)
    gaps = math.ceil((length - side) / (side * (1 - OVERLAP)))
    return [(start, start + side) for start in np.linspace(0, length - side, gaps + 1, dtype=int)]


def merge(parts: Iterable[Prediction], tiles: list[Tile], shape: tuple[int, int]) -> Prediction:
    """Join the predictions of the tiles, each in its own pixels, into one for the image."""
    if len(tiles) == 1:
        return next(iter(parts))
    corners = np.array(tiles)
    label_map, placed = None, []
    for (x1, y1, x2, y2), part in zip(tiles, parts):
        if part.label_map is not None:
            if label_map is None:
                label_map = np.zeros(shape, part.label_map.dtype)
            # A tile takes over from the one before it halfway through what they share.
            left = (x1 + corners[corners[:, 0] < x1, 2].max(initial=0)) // 2
            top = (y1 + corners[corners[:, 1] < y1, 3].max(initial=0)) // 2
            label_map[top:y2, left:x2] = part.label_map[top - y1 :, left - x1 :]
        boxes = part.boxes + np.array([x1, y1, x1, y1], np.float32)
        placed.append(replace(part, boxes=boxes, label_map=None))
    return replace(_merge_objects(placed, corners, shape), label_map=label_map)


class _Object(NamedTuple):
    score: float
    label: int
    box: np.ndarray
    pieces: list[Detection]


def _merge_objects(
    parts: list[Prediction], tiles: np.ndarray, shape: tuple[int, int]
) -> Prediction:
    """Return each object once: its best whole detection, or else the union of its pieces."""
    from torchvision.ops import box_area

    # Where each tile sees an object whole: all of it, but a margin along edges inside the image.
    inward = np.tile(np.maximum(MARGIN * (tiles[0, 2:] - tiles[0, :2]), 2), 2) * [1, 1, -1, -1]
    interiors = np.where(tiles == [0, 0, *shape[::-1]], tiles - inward, tiles + inward)
    neighbours = [np.flatnonzero(box_area(torch.tensor(_clip(tiles, tile)))) for tile in tiles]

    objects = []
    for pieces in _group_detections(parts, tiles, neighbours):
        pieces.sort(key=lambda piece: -parts[piece[0]].scores[piece[1]])
        boxes = np.array([parts[tile].boxes[i] for tile, i in pieces])
        is_whole = _is_within(boxes, interiors[[tile for tile, _ in pieces]])
        if is_whole.any():
            best = is_whole.argmax()
            pieces, box = [pieces[best]], boxes[best]
        else:
            box = np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
            if len(pieces) == 1 and _is_within(box, interiors[neighbours[pieces[0][0]]]).any():
                continue  # a sliver at an edge, where another tile had the better view
        tile, index = pieces[0]
        objects.append(_Object(parts[tile].scores[index], parts[tile].labels[index], box, pieces))

    objects.sort(key=lambda one: -one.score)
    merged = Prediction(parts[0].classes, shape)
    if objects:
        merged.scores = np.array([one.score for one in objects])
        merged.labels = np.array([one.label for one in objects])
        merged.boxes = np.array([one.box for one in objects])
    if parts[0].masks is not None:
        patches = [part.masks.patches for part in parts if part.masks is not None]
        masks = [
            _union([patches[tile][i].moved(*tiles[tile, :2]) for tile, i in one.pieces])
            for one in objects
        ]
        merged.masks = Masks(masks, shape)
    return merged


def _group_detections(
    parts: list[Prediction], tiles: np.ndarray, neighbours: list[np.ndarray]
) -> list[list[Detection]]:
    """Return the detections of each object, at most one from a tile. The best pairs join first."""
    from torchvision.ops import box_iou

    pairs = []
    for a, others in enumerate(neighbours):
        for b in others[others > a].tolist():
            shared = _clip(tiles[a], tiles[b])
            boxes_a, boxes_b = (torch.tensor(_clip(parts[tile].boxes, shared)) for tile in (a, b))
            ious = box_iou(boxes_a, boxes_b).numpy()
            is_same = (ious > SAME_OBJECT) & (parts[a].labels[:, None] == parts[b].labels)
            pairs += [(-ious[i, j], (a, i), (b, j)) for i, j in np.argwhere(is_same)]

    detections = ((tile, i) for tile, part in enumerate(parts) for i in range(len(part.scores)))
    group_of = {detection: [detection] for detection in detections}
    for _, one, other in sorted(pairs):
        first, second = group_of[one], group_of[other]
        if {tile for tile, _ in first}.isdisjoint(tile for tile, _ in second):
            first += second
            group_of.update(dict.fromkeys(second, first))
    return [list(group) for detection, group in group_of.items() if detection == group[0]]


def _union(patches: list[Patch]) -> Patch:
    filled = [patch for patch in patches if patch.pixels.size]
    if len(filled) < 2:
        return (filled or patches)[0]
    boxes = np.array([patch.box for patch in filled])
    (left, top), (right, bottom) = boxes[:, :2].min(0), boxes[:, 2:].max(0)
    pixels = np.zeros((bottom - top, right - left), bool)
    for patch in filled:
        patch.moved(-left, -top).paste(pixels)
    return Patch(left, top, pixels)


def _clip(boxes: np.ndarray, to: np.ndarray) -> np.ndarray:
    return np.clip(boxes, to[..., [0, 1, 0, 1]], to[..., [2, 3, 2, 3]])


def _is_within(boxes: np.ndarray, outer: np.ndarray) -> np.ndarray:
    return (_clip(boxes, outer) == boxes).all(-1)
