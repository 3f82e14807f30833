"""labelme's JSON, which other tools write too: a file for each image."""

from __future__ import annotations

import base64
import io

import numpy as np
from PIL import Image

from ..file_tree import Tree
from ..labels import UNSURE, Data, Item, Shape
from ..outlines import Size, box_around, compact, decode, encode, usable
from .parsing import has_keys, json_of, reading, stated_size

_CORNERS = dict(polygon=3, oriented_rectangle=4, rotation=4, rectangle=2, circle=2, mask=2)
_HOLE = '_background_'
_TURN = np.exp(2j * np.pi * np.arange(32) / 32)


def read(tree: Tree) -> Data | None:
    files = tree.with_suffix('.json')
    if not any(has_keys(file, 'shapes') for file in files) or not (pairs := tree.pair(files)):
        return None
    data = tree.collect('labelme', files, pairs, tree.by_split(pairs))
    for item in data.items:
        with reading(item.source, 'labelme'):
            content = json_of(item.source)
            size = item.stated_size = stated_size(*map(content.get, ('imageWidth', 'imageHeight')))
            groups: dict[tuple, list[dict]] = {}
            for number, part in enumerate(content['shapes']):
                kind = part['shape_type'] = part.get('shape_type') or 'polygon'  # before labelme 3
                if kind not in _CORNERS or len(part['points']) < _CORNERS[kind]:
                    reason = f'shapes left out: of the type {kind!r}, without an area'
                    data.notes.add(reason, item.source)
                    continue
                name, group = str(part['label']).strip(), part.get('group_id')
                groups.setdefault((name, (number,) if group is None else group), []).append(part)
            for (name, _), parts in groups.items():
                _add(_shape(name, parts, size), item)
    return data


def _add(shape: Shape, item: Item) -> None:
    """Add an object, or cut a `_background_` out of the outlines that were drawn before it."""
    if shape.name != _HOLE:
        return item.shapes.append(shape)
    size = item.stated_size
    hole = decode(usable(shape.outline, size), size)
    for earlier in (earlier for earlier in item.shapes if earlier.outline):
        if ((pixels := decode(usable(earlier.outline, size), size)) & hole).any():
            earlier.outline, earlier.box = encode([pixels & ~hole], [], size), None


def _shape(name: str, parts: list[dict], size: Size) -> Shape:
    """Join the parts of a group into one object."""
    polygons = [_polygon(part) for part in parts]
    drawn = [p.ravel().tolist() for p, s in zip(polygons, parts) if s['shape_type'] != 'mask']
    is_box = all(p['shape_type'] == 'rectangle' for p in parts) and name not in (_HOLE, UNSURE)
    outline = None if is_box else compact(drawn)
    if painted := [part for part in parts if part['shape_type'] == 'mask']:
        outline = encode([_bitmap(part, size) for part in painted], drawn, size)
    return Shape(name, box_around(np.concatenate(polygons)), outline, is_crowd=name == UNSURE)


def _polygon(part: dict) -> np.ndarray:
    points = np.array(part['points'], float).reshape(-1, 2)
    if part['shape_type'] == 'circle':  # its centre, and a point on it
        ring = complex(*points[0]) + np.linalg.norm(points[1] - points[0]) * _TURN
        return np.stack([ring.real, ring.imag], 1)
    if part['shape_type'] in ('rectangle', 'mask'):
        (left, top), (right, bottom) = points.min(0), points.max(0) + (part['shape_type'] == 'mask')
        return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    return points


def _bitmap(part: dict, size: Size) -> np.ndarray:
    """Return a painted shape's pixels, which labelme saves as a PNG of its box."""
    whole = Image.new('L', size)
    left, top = np.min(part['points'], 0).astype(int).tolist()
    whole.paste(Image.open(io.BytesIO(base64.b64decode(part['mask']))).convert('L'), (left, top))
    return np.asarray(whole) > 0
