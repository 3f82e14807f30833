"""An object's outline, as COCO's polygons or RLE: making it usable, and painting it."""

from __future__ import annotations

import math
import re
from array import array
from typing import Any

import numpy as np

from ...errors import require

Size = tuple[int, int]  # width, height
_COUNTS = re.compile('[0-o]+')  # the characters of a compressed RLE


class Unusable(ValueError):
    """Its message completes "their outline ..."."""


def compact(given: Any) -> Any:
    """Polygons become flat arrays, also from `[x, y]` pairs. `usable` judges anything else."""
    if not given or not isinstance(given, list):
        return given or None
    try:
        if not isinstance(given[0], list) or all(_is_point(part) for part in given):
            given = [given]
        return tuple(_flat(polygon) for polygon in given if polygon) or None
    except (TypeError, ValueError, OverflowError):
        return given


def usable(outline: Any, size: Size, are_fractions: bool = False) -> Any:
    """In pixels, and without the polygons that have no area."""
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
    return outline if len(polygons) == len(outline) else polygons


def as_json(outline: Any) -> Any:
    return [polygon.tolist() for polygon in outline] if isinstance(outline, tuple) else outline


def bounds(outline: Any, size: Size) -> tuple[float, ...]:
    return tuple(_coco().toBbox(_rle(outline, size)).tolist())


def decode(outline: Any, size: Size) -> np.ndarray:
    return _coco().decode(_rle(outline, size)).view(bool)


def encode(bitmaps: list[np.ndarray], polygons: list[list[float]], size: Size) -> dict[str, Any]:
    """The union of both."""
    parts = [_coco().encode(np.asfortranarray(bitmap, np.uint8)) for bitmap in bitmaps]
    rle = _coco().merge(parts + [_rle([polygon], size) for polygon in polygons])
    return dict(size=rle['size'], counts=rle['counts'].decode())


def _rle(outline: Any, size: Size) -> Any:
    if isinstance(outline, dict) and isinstance(outline['counts'], str):
        return outline
    rle = _coco().frPyObjects(as_json(outline), size[1], size[0])
    return _coco().merge(rle) if isinstance(rle, list) else rle


def _usable_rle(rle: dict[str, Any], size: Size) -> dict[str, Any]:
    counts = rle.get('counts')
    if rle.get('size') != [size[1], size[0]]:
        raise Unusable("is an RLE whose size is not the image's height and width")
    if isinstance(counts, list) and all(type(count) is int and count >= 0 for count in counts):
        if sum(counts) == size[0] * size[1]:
            return rle
    elif isinstance(counts, str) and _COUNTS.fullmatch(counts):
        return rle
    raise Unusable('is an RLE with damaged counts')


def _is_point(part: Any) -> bool:
    return len(part) == 2 and not isinstance(part[0], list)


def _flat(polygon: list[Any]) -> array:
    if isinstance(polygon[0], list):
        polygon = [value for x, y in polygon for value in (x, y)]
    return array('d', list(map(float, polygon)) if isinstance(polygon[0], str) else polygon)


def _coco() -> Any:
    return require('pycocotools.mask', 'Reading outlines')
