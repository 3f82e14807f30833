"""Cutting a large image into tiles that overlap, and joining what is found in them.

Two tiles saw the same object if their boxes agree within the part that the tiles share. That holds
for an object of any size, cut or not, and never joins two objects that one tile told apart.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from .results import Masks, Patch, Prediction

Tile = tuple[int, int, int, int]  # x1, y1, x2, y2
Member = tuple[int, int]  # a tile's index, and an object's index within that tile

OVERLAP = 0.25  # at least this share of a tile's side
SAME_OBJECT = 0.5  # IoU, within the part that two tiles share
MARGIN = 0.01  # of a tile's side: a box this near to an edge may be cut by it


def layout(shape: tuple[int, int], size: tuple[int, int] | None) -> list[Tile]:
    """Tiles of `size` (width, height), spread evenly and row by row. None makes one tile."""
    width, height = size or shape[::-1]
    spans = itertools.product(_spans(shape[0], height), _spans(shape[1], width))
    return [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in spans]


def middle(tiles: list[Tile]) -> Tile:
    """The tile of a layout that is nearest to the middle of the image."""
    return tiles[np.square(tiles - np.mean(tiles, 0)).sum(1).argmin()]


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    side = min(side, length)
    steps = math.ceil((length - side) / (side * (1 - OVERLAP)))
    return [(start, start + side) for start in np.linspace(0, length - side, steps + 1, dtype=int)]


def merge(parts: Iterable[Prediction], tiles: list[Tile], shape: tuple[int, int]) -> Prediction:
    """Join the predictions of the tiles, each in its own pixels, into one for the image."""
    if len(tiles) == 1:
        return next(iter(parts))
    label_map, kept, corners = None, [], np.array(tiles)
    for (x1, y1, x2, y2), part in zip(tiles, parts):
        if part.label_map is not None:
            label_map = np.zeros(shape, part.label_map.dtype) if label_map is None else label_map
            # A tile takes over from the one before it halfway through what they share.
            left = (x1 + corners[corners[:, 0] < x1, 2].max(initial=0)) // 2
            top = (y1 + corners[corners[:, 1] < y1, 3].max(initial=0)) // 2
            label_map[top:y2, left:x2] = part.label_map[top - y1 :, left - x1 :]
            part.label_map = None
        part.boxes = part.boxes + np.array([x1, y1, x1, y1], np.float32)
        kept.append(part)
    merged = _merge_objects(kept, corners, shape)
    merged.label_map = label_map
    return merged


def _merge_objects(
    parts: list[Prediction], tiles: np.ndarray, shape: tuple[int, int]
) -> Prediction:
    """Each object once: its surest whole view, or else the union of its pieces."""
    from torchvision.ops import box_area

    # Where each tile sees an object whole: all of it, but a margin along edges inside the image.
    inward = np.tile(np.maximum(MARGIN * (tiles[0, 2:] - tiles[0, :2]), 2), 2) * [1, 1, -1, -1]
    interiors = np.where(tiles == [0, 0, *shape[::-1]], tiles - inward, tiles + inward)
    neighbours = [np.flatnonzero(box_area(torch.tensor(_clip(tiles, tile)))) for tile in tiles]

    objects = []
    for group in _groups(parts, tiles, neighbours):
        group.sort(key=lambda member: -parts[member[0]].scores[member[1]])
        boxes = np.array([parts[tile].boxes[i] for tile, i in group])
        whole = np.flatnonzero(_is_within(boxes, interiors[[tile for tile, _ in group]]))
        if len(whole):
            group, boxes = [group[whole[0]]], boxes[whole[:1]]
        box = np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
        tile, index = group[0]
        if not len(whole) and len(group) == 1:
            if _is_within(box, interiors[neighbours[tile]]).any():
                continue  # a sliver at an edge, where another tile had the better view
        objects.append((parts[tile].scores[index], parts[tile].labels[index], box, group))

    objects.sort(key=lambda found: -found[0])
    merged = Prediction(parts[0].classes, shape)
    if objects:
        merged.scores, merged.labels, merged.boxes = map(np.array, [*zip(*objects)][:3])
    if parts[0].masks is not None:
        patches = [part.masks.patches for part in parts if part.masks is not None]
        pieces = ([patches[t][i].moved(*tiles[t, :2]) for t, i in found[3]] for found in objects)
        merged.masks = Masks([*map(_union, pieces)], shape)
    return merged


def _groups(parts: list[Prediction], tiles: np.ndarray, neighbours: list) -> Iterator[list[Member]]:
    """The sightings of each object, at most one from a tile. The best matches are made first."""
    from torchvision.ops import box_iou

    matches = []
    for a, b in ((a, int(b)) for a, near in enumerate(neighbours) for b in near if a < b):
        shared = _clip(tiles[a], tiles[b])
        overlaps = box_iou(*(torch.tensor(_clip(parts[t].boxes, shared)) for t in (a, b))).numpy()
        is_same = (overlaps > SAME_OBJECT) & (parts[a].labels[:, None] == parts[b].labels)
        matches += [(-overlaps[i, j], (a, i), (b, j)) for i, j in np.argwhere(is_same)]
    group_of = {(t, i): [(t, i)] for t, part in enumerate(parts) for i in range(len(part.scores))}
    for _, one, other in sorted(matches):
        ours, theirs = group_of[one], group_of[other]
        if all(a != b for (a, _), (b, _) in itertools.product(ours, theirs)):
            ours += theirs
            group_of.update(dict.fromkeys(theirs, ours))
    return (list(group) for member, group in group_of.items() if member == group[0])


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
