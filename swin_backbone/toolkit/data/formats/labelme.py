"""labelme's JSON, which other tools write too: a file an image. supervision finds the boxes."""

from __future__ import annotations

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ....errors import require
from ..labels import Data, Item, Notes, Shape
from ..outlines import compact, encode
from ..tree import Tree
from .text import has_keys, json_of, reading, stated_size

_CORNERS = dict(polygon=3, oriented_rectangle=4, rotation=4, rectangle=2, circle=2, mask=2)
_TURN = np.exp(2j * np.pi * np.arange(32) / 32)


def read(tree: Tree) -> Data | None:
    files = tree.with_suffix('.json')
    if not any(has_keys(file, 'shapes') for file in files) or not (pairs := tree.pair(files)):
        return None
    data = Data(tree.root, 'labelme', {}, [], Notes())
    for split, images in tree.by_split(pairs).items():
        data.splits[split] = [_item(image, pairs[image], data.notes) for image in images]
    data.classes = sorted({shape.name for item in data.items for shape in item.shapes})
    tree.count_unused(files, pairs, {item.path for item in data.items}, data.notes)
    return data


def _item(image: Path, file: Path, notes: Notes) -> Item:
    with reading(file, 'labelme'):
        content = json_of(file)
        size = stated_size(content.get('imageWidth'), content.get('imageHeight'))
        groups: dict[Any, list[dict[str, Any]]] = {}
        for number, part in enumerate(content['shapes']):
            kind = part['shape_type'] = part.get('shape_type') or 'polygon'  # before labelme 3
            if kind not in _CORNERS or len(part['points']) < _CORNERS[kind]:
                notes.add(f'shapes left out: of the type {kind!r}, without an area', file)
                continue
            name, group = str(part['label']).strip(), part.get('group_id')
            groups.setdefault((name, (number,) if group is None else group), []).append(part)
        shapes = [_shape(name, parts, size) for (name, _), parts in groups.items()]
    return Item(image, file, shapes, size)


def _shape(name: str, parts: list[dict[str, Any]], size: tuple[int, int]) -> Shape:
    """The parts of a group are one object."""
    parse = require('supervision.dataset.formats.labelme', 'Reading labelme files')
    polygons = [_polygon(part) for part in parts]
    joined = [dict(label=name, group_id=0, shape_type='polygon', points=p) for p in polygons]
    found = parse.labelme_shapes_to_detections(joined, {name: 0}, size, False)
    left, top, right, bottom = found.xyxy[0].tolist()
    drawn = [p.ravel().tolist() for p, s in zip(polygons, parts) if s['shape_type'] != 'mask']
    outline = None if all(p['shape_type'] == 'rectangle' for p in parts) else compact(drawn)
    if painted := [part for part in parts if part['shape_type'] == 'mask']:
        outline = encode([_bitmap(part, size) for part in painted], drawn, size)
    return Shape(name, (left, top, right - left, bottom - top), outline)


def _polygon(part: dict[str, Any]) -> np.ndarray:
    points = np.array(part['points'], float).reshape(-1, 2)
    if part['shape_type'] == 'circle':  # its centre, and a point on it
        ring = complex(*points[0]) + np.linalg.norm(points[1] - points[0]) * _TURN
        return np.stack([ring.real, ring.imag], 1)
    if part['shape_type'] in ('rectangle', 'mask'):
        (left, top), (right, bottom) = points.min(0), points.max(0) + (part['shape_type'] == 'mask')
        return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    return points


def _bitmap(part: dict[str, Any], size: tuple[int, int]) -> np.ndarray:
    """labelme's AI tools save a PNG of the pixels within the box."""
    whole = Image.new('L', size)
    left, top = np.min(part['points'], 0).astype(int).tolist()
    whole.paste(Image.open(io.BytesIO(base64.b64decode(part['mask']))).convert('L'), (left, top))
    return np.asarray(whole) > 0
