"""Checking and painting an object's outline: COCO's polygons, or run-length encoding (RLE)."""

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


class UnusableOutline(ValueError):
    """An outline that cannot be painted. The message completes "their outline ..."."""


def compact(given: Outline) -> Outline:
    """Turn polygons into flat arrays, also from `[x, y]` pairs. `in_pixels` judges all else."""
    if not given or not isinstance(given, list):
        return given or None
    try:
        is_flat = not isinstance(given[0], list)
        is_one_polygon = is_flat or all(len(point) == 2 == np.size(point) for point in given)
        polygons = [given] if is_one_polygon else given
        return tuple(_flat_array(polygon) for polygon in polygons if polygon) or None
    except (TypeError, ValueError, OverflowError):
        return given


def in_pixels(outline: Outline, size: Size, is_normalised: bool = False) -> Outline:
    """Return the outline in pixels, without polygons of no area. Raises `UnusableOutline`."""
    if isinstance(outline, dict):
        return _checked_rle(outline, size)
    if not isinstance(outline, tuple) or not all(math.isfinite(sum(one)) for one in outline):
        raise UnusableOutline('is neither polygons nor an RLE')
    if any(len(polygon) % 2 for polygon in outline):
        raise UnusableOutline('has an odd number of coordinates')
    polygons = tuple(polygon for polygon in outline if len(polygon) >= 6)
    if not polygons:
        raise UnusableOutline('has fewer than three points')
    low, high = min(map(min, polygons)), max(map(max, polygons))
    if is_normalised or (low >= -0.01 and high <= 1.01):
        scaled = (np.reshape(polygon, (-1, 2)) * size for polygon in polygons)
        return tuple(array('d', points.round(3).flat) for points in scaled)
    if max(-low, high) > 4 * max(size):  # pycocotools would walk every pixel of each edge
        raise UnusableOutline('reaches far outside the image')
    return polygons


def as_json(outline: Outline) -> Outline:
    return [polygon.tolist() for polygon in outline] if isinstance(outline, tuple) else outline


def box_around(points: np.ndarray) -> tuple[float, ...]:
    """Return the box of (N, 2) points, in float32: a run's fingerprint has exactly these digits."""
    left, top, right, bottom = np.array([*points.min(0), *points.max(0)], np.float32).tolist()
    return left, top, right - left, bottom - top


def box_around_rotated(box: tuple[float, ...], degrees: float) -> tuple[float, ...]:
    """Return the upright box that encloses `box` once it is rotated about its centre."""
    if not degrees:
        return box
    x, y, w, h = box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = round(w * cos + h * sin, 3), round(w * sin + h * cos, 3)
    return x + (w - width) / 2, y + (h - height) / 2, width, height


def bounds(outline: Outline, size: Size) -> tuple[float, ...]:
    """Return x, y, width and height of the pixels that the outline covers."""
    return tuple(_coco().toBbox(_rle(outline, size)).tolist())


def area(outline: Outline, size: Size) -> int:
    return int(_coco().area(_rle(outline, size)))


def covered_share(outline: Outline, others: list[Outline], size: Size) -> float:
    """Return the share of the outline's pixels that any of the others covers."""
    own, cover = _rle(outline, size), _coco().merge([_rle(other, size) for other in others])
    return int(_coco().area(_coco().merge([own, cover], intersect=True))) / area(outline, size)


def decode(outline: Outline, size: Size) -> np.ndarray:
    """Return the (H, W) bool pixels that the outline covers."""
    return _coco().decode(_rle(outline, size)).view(bool)


def encode(bitmaps: list[np.ndarray], polygons: list[list[float]], size: Size) -> dict:
    """Return the union of the bitmaps and the polygons, as an RLE."""
    parts = [_coco().encode(np.asfortranarray(bitmap, np.uint8)) for bitmap in bitmaps]
    rle = _coco().merge(parts + [_rle([polygon], size) for polygon in polygons])
    return dict(size=rle['size'], counts=rle['counts'].decode())


def _flat_array(polygon: list) -> array:
    if type(polygon[0]) is list:
        polygon = [value for x, y in polygon for value in (x, y)]
    return array('d', map(float, polygon))


def _rle(outline: Outline, size: Size) -> dict:
    if isinstance(outline, dict) and isinstance(outline['counts'], str):
        return outline
    rle = _coco().frPyObjects(as_json(outline), size[1], size[0])
    return _coco().merge(rle) if isinstance(rle, list) else rle


def _checked_rle(rle: dict, size: Size) -> dict:
    counts = rle.get('counts')
    if rle.get('size') != [size[1], size[0]]:
        raise UnusableOutline("is an RLE whose size is not the image's height and width")
    are_runs = isinstance(counts, list) and all(type(n) is int and n >= 0 for n in counts)
    is_compressed = isinstance(counts, str) and re.fullmatch('[0-o]+', counts)
    if not is_compressed and not (are_runs and sum(rle['counts']) == size[0] * size[1]):
        raise UnusableOutline('is an RLE with damaged counts')
    return rle
