"""An object's outline, as COCO's polygons or RLE: making it usable, and painting it."""

from __future__ import annotations

import math
import re
from array import array
from functools import partial
from typing import Union

import numpy as np

from ...errors import require

Size = tuple[int, int]  # width, height
Outline = Union[tuple[array, ...], dict, list, None]  # polygons, an RLE, or what a file had instead
_coco = partial(require, 'pycocotools.mask', 'Reading outlines')


class Unusable(ValueError):
    """Its message completes "their outline ..."."""


def compact(given: Outline) -> Outline:
    """Turn polygons into flat arrays, also from `[x, y]` pairs. `usable` judges anything else."""
    if not given or not isinstance(given, list):
        return given or None
    try:
        is_one = not isinstance(given[0], list) or all(len(p) == 2 == np.size(p) for p in given)
        polygons = filter(None, [given] if is_one else given)
        flat = ([v for x, y in p for v in (x, y)] if type(p[0]) is list else p for p in polygons)
        return tuple(array('d', map(float, polygon)) for polygon in flat) or None
    except (TypeError, ValueError, OverflowError):
        return given


def usable(outline: Outline, size: Size, are_fractions: bool = False) -> Outline:
    """Return the outline in pixels and without polygons of no area, or raise `Unusable`."""
    if isinstance(outline, dict):
        return _usable_rle(outline, size)
    if not isinstance(outline, tuple) or not all(math.isfinite(sum(p)) for p in outline):
        raise Unusable('is neither polygons nor an RLE')
    if any(len(polygon) % 2 for polygon in outline):
        raise Unusable('has an odd number of coordinates')
    if not (polygons := tuple(polygon for polygon in outline if len(polygon) >= 6)):
        raise Unusable('has fewer than three points')
    low, high = min(map(min, polygons)), max(map(max, polygons))
    if are_fractions or (low >= -0.01 and high <= 1.01):
        return tuple(array('d', (np.reshape(p, (-1, 2)) * size).round(3).flat) for p in polygons)
    if max(-low, high) > 4 * max(size):  # pycocotools would walk every pixel of each edge
        raise Unusable('reaches far outside the image')
    return polygons


def as_json(outline: Outline) -> Outline:
    return [polygon.tolist() for polygon in outline] if isinstance(outline, tuple) else outline


def box_around(points: np.ndarray) -> tuple[float, ...]:
    """Return the box of (N, 2) points, in float32: a run's fingerprint has these very digits."""
    left, top, right, bottom = np.array([*points.min(0), *points.max(0)], np.float32).tolist()
    return left, top, right - left, bottom - top


def turned(box: tuple[float, ...], degrees: float) -> tuple[float, ...]:
    """Return the box that encloses `box` once it is turned about its centre."""
    (x, y, w, h), cos, sin = box, *(abs(f(math.radians(degrees))) for f in (math.cos, math.sin))
    width, height = round(w * cos + h * sin, 3), round(w * sin + h * cos, 3)
    return (x + (w - width) / 2, y + (h - height) / 2, width, height) if degrees else box


def bounds(outline: Outline, size: Size) -> tuple[float, ...]:
    return tuple(_coco().toBbox(_rle(outline, size)).tolist())


def area(outline: Outline, size: Size) -> int:
    return int(_coco().area(_rle(outline, size)))


def decode(outline: Outline, size: Size) -> np.ndarray:
    return _coco().decode(_rle(outline, size)).view(bool)


def encode(bitmaps: list[np.ndarray], polygons: list[list[float]], size: Size) -> dict:
    """Return the union of the bitmaps and the polygons, as an RLE."""
    parts = [_coco().encode(np.asfortranarray(bitmap, np.uint8)) for bitmap in bitmaps]
    rle = _coco().merge(parts + [_rle([polygon], size) for polygon in polygons])
    return dict(size=rle['size'], counts=rle['counts'].decode())


def _rle(outline: Outline, size: Size) -> dict:
    if isinstance(outline, dict) and isinstance(outline['counts'], str):
        return outline
    rle = _coco().frPyObjects(as_json(outline), size[1], size[0])
    return _coco().merge(rle) if isinstance(rle, list) else rle


def _usable_rle(rle: dict, size: Size) -> dict:
    counts = rle.get('counts')
    if rle.get('size') != [size[1], size[0]]:
        raise Unusable("is an RLE whose size is not the image's height and width")
    are_runs = isinstance(counts, list) and all(type(n) is int and n >= 0 for n in counts)
    is_compressed = isinstance(counts, str) and re.fullmatch('[0-o]+', counts)
    if not is_compressed and not (are_runs and sum(rle['counts']) == size[0] * size[1]):
        raise Unusable('is an RLE with damaged counts')
    return rle
