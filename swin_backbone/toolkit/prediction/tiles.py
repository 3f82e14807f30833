"""Cutting a large image into tiles that overlap, and joining what is found in them.

Two tiles saw the same object if their boxes agree within the part that the tiles share. That holds
for an object of any size, cut or not, and never joins two objects that one tile told apart.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .results import Masks, Patch, Prediction, patches_of

Tile = tuple[int, int, int, int]  # x1, y1, x2, y2
Member = tuple[int, int]  # a tile's index, and an object's index within that tile

OVERLAP = 0.25  # at least this share of a tile's side
SAME_OBJECT = 0.5  # IoU, within the part that two tiles share
MARGIN = 0.01  # of a tile's side: a box this near to an edge may be cut by it


def layout(shape: tuple[int, int], size: tuple[int, int] | None) -> list[Tile]:
    """Tiles of `size` (width, height), spread evenly and row by row."""
    width, height = size or shape[::-1]
    return [
        (x1, y1, x2, y2)
        for y1, y2 in _spans(shape[0], height)
        for x1, x2 in _spans(shape[1], width)
    ]


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    side = min(side, length)
    steps = math.ceil((length - side) / (side * (1 - OVERLAP)))
    return [(start, start + side) for start in np.linspace(0, length - side, steps + 1, dtype=int)]


def merge(parts: Iterable[Prediction], tiles: list[Tile], shape: tuple[int, int]) -> Prediction:
    """`parts` come one for each tile, in the tile's own pixels."""
    if len(tiles) == 1:
        return next(iter(parts))
    rows = _nearest_parts(sorted({(y1, y2) for _, y1, _, y2 in tiles}))
    columns = _nearest_parts(sorted({(x1, x2) for x1, _, x2, _ in tiles}))
    label_map, kept = None, []
    for (x1, y1, _, _), part in zip(tiles, parts):
        if part.label_map is not None:
            if label_map is None:
                label_map = np.zeros(shape, part.label_map.dtype)
            (top, bottom), (left, right) = rows[y1], columns[x1]
            middle = part.label_map[top - y1 : bottom - y1, left - x1 : right - x1]
            label_map[top:bottom, left:right], part.label_map = middle, None
        part.boxes = part.boxes + np.array([x1, y1, x1, y1], np.float32)
        kept.append(part)
    merged = _merge_objects(kept, np.array(tiles), shape)
    merged.label_map = label_map
    return merged


def _nearest_parts(spans: list[tuple[int, int]]) -> dict[int, tuple[int, int]]:
    """A span's start -> the part of it that is nearer to its middle than to a neighbour's."""
    borders = [(before[1] + after[0]) // 2 for before, after in zip(spans, spans[1:])]
    borders = [0, *borders, spans[-1][1]]
    return {span[0]: part for span, part in zip(spans, zip(borders, borders[1:]))}


def _merge_objects(
    parts: Sequence[Prediction], tiles: np.ndarray, shape: tuple[int, int]
) -> Prediction:
    # Where each tile sees an object whole: all of it, but a margin along edges inside the image.
    inward = np.tile(np.maximum(MARGIN * (tiles[0, 2:] - tiles[0, :2]), 2), 2) * [1, 1, -1, -1]
    interiors = np.where(tiles == [0, 0, *shape[::-1]], tiles - inward, tiles + inward)
    neighbours = [np.flatnonzero(_area(_clip(tiles, tile))) for tile in tiles]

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
        patches = [patches_of(part.masks) for part in parts if part.masks is not None]
        pieces = ([patches[t][i].moved(*tiles[t, :2]) for t, i in found[3]] for found in objects)
        merged.masks = Masks([*map(_union, pieces)], shape)
    return merged


def _groups(
    parts: Sequence[Prediction], tiles: np.ndarray, neighbours: list[np.ndarray]
) -> Iterator[list[Member]]:
    """The sightings of each object, at most one from a tile. The best matches are made first."""
    matches = []
    for a, b in ((a, int(b)) for a, near in enumerate(neighbours) for b in near if a < b):
        shared = _clip(tiles[a], tiles[b])
        overlaps = iou(_clip(parts[a].boxes, shared), _clip(parts[b].boxes, shared))
        overlaps *= parts[a].labels[:, None] == parts[b].labels
        matches += [
            (-overlaps[i, j], (a, i), (b, j)) for i, j in np.argwhere(overlaps > SAME_OBJECT)
        ]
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


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(N, 4) and (M, 4) -> (N, M)."""
    common = _area(_clip(a[:, None], b))
    return common / np.maximum(_area(a)[:, None] + _area(b) - common, 1e-9)


def _clip(boxes: np.ndarray, to: np.ndarray) -> np.ndarray:
    return np.clip(boxes, to[..., [0, 1, 0, 1]], to[..., [2, 3, 2, 3]])


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def _is_within(boxes: np.ndarray, outer: np.ndarray) -> np.ndarray:
    return (_clip(boxes, outer) == boxes).all(-1)
