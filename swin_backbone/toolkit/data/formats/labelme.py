"""Reading labelme's JSON, which other tools write too: a file for each image."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from .. import outlines
from ..file_tree import FileTree
from ..labels import IGNORE_LABEL, Data, Instance, LabelledImage
from ..notes import Notes
from ..outlines import Size
from ..pairing import Pairing
from ..split_lists import splits_of
from .parsing import (
    CROWD_KEYS,
    has_keys,
    is_marked_as_crowd,
    parse_bool,
    parse_name,
    parse_size,
    read_json,
    reading,
)

_LEAST_POINTS = dict(polygon=3, oriented_rectangle=4, rotation=4, rectangle=2, circle=2, mask=2)
_HOLE_LABEL = '_background_'
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(32) / 32)


def read(tree: FileTree, pairing: Pairing) -> Data | None:
    """Return the folder's labels, or None if it has none in this format."""
    files = tree.with_suffix('.json')
    if not any(has_keys(file, 'shapes') for file in files):
        return None
    label_files = pairing.match(files)
    if not label_files:
        return None
    data = tree.unparsed_data('labelme', files, label_files, splits_of(tree, label_files))
    notes = Notes()
    data = data.map_images(lambda image: _with_labels(image, notes))
    return data.with_notes(notes)


def _with_labels(image: LabelledImage, notes: Notes) -> LabelledImage:
    with reading(image.label_file, 'labelme'):
        content = read_json(image.label_file)
        size = parse_size(content.get('imageWidth'), content.get('imageHeight'))
        _note_flags(content, 'images', (), image, notes)
        groups: dict[tuple, list[dict]] = {}  # the shapes of each object
        for number, shape in enumerate(content['shapes']):
            kind = shape['shape_type'] = shape.get('shape_type') or 'polygon'  # before labelme 3
            if kind not in _LEAST_POINTS or len(shape['points']) < _LEAST_POINTS[kind]:
                reason = f'shapes left out: of the type {kind!r}, without an area'
                notes.add(reason, image.label_file)
                continue
            _note_flags(shape, 'shapes', CROWD_KEYS, image, notes)
            group = shape.get('group_id')
            if group is None:
                group = ('alone', number)
            groups.setdefault((parse_name(shape['label']), group), []).append(shape)

        instances: list[Instance] = []
        for (name, _), shapes in groups.items():
            instance = _instance(name, shapes, size)
            if name == _HOLE_LABEL:
                hole = _pixels(instance, size)
                instances = [_without_hole(earlier, hole, size) for earlier in instances]
            else:
                instances.append(instance)
    return replace(image, instances=tuple(instances), declared_size=size)


def _note_flags(
    entry: dict, noun: str, obeyed: Sequence[str], image: LabelledImage, notes: Notes
) -> None:
    flags = entry.get('flags')
    if isinstance(flags, dict):
        for name, value in flags.items():
            if parse_bool(value) and name not in obeyed:
                notes.add(f'{noun} have the flag {name!r}, which has no effect', image.label_file)


def _pixels(instance: Instance, size: Size) -> np.ndarray:
    return outlines.decode(outlines.in_pixels(instance.outline, size), size)


def _without_hole(instance: Instance, hole: np.ndarray, size: Size) -> Instance:
    if not instance.outline:
        return instance
    pixels = _pixels(instance, size)
    if not (pixels & hole).any():
        return instance
    return instance._replace(outline=outlines.encode([pixels & ~hole], [], size), box=None)


def _instance(name: str, shapes: list[dict], size: Size) -> Instance:
    """Join the shapes of a group into one object."""
    painted = [shape for shape in shapes if shape['shape_type'] == 'mask']
    drawn = [_polygon(shape).ravel().tolist() for shape in shapes if shape['shape_type'] != 'mask']
    are_rectangles = all(shape['shape_type'] == 'rectangle' for shape in shapes)
    outline: outlines.Outline
    if painted:
        outline = outlines.encode([_bitmap(shape, size) for shape in painted], drawn, size)
    elif are_rectangles and name not in (_HOLE_LABEL, IGNORE_LABEL):
        outline = None  # a box
    else:
        outline = outlines.compact(drawn)
    box = outlines.box_around(np.concatenate([_polygon(shape) for shape in shapes]))
    is_crowd = name == IGNORE_LABEL or any(map(is_marked_as_crowd, shapes))
    return Instance(name, box, outline, is_crowd=is_crowd)


def _polygon(shape: dict) -> np.ndarray:
    """Return (N, 2) corners. For a painted shape, those of its box."""
    points, kind = np.array(shape['points'], float).reshape(-1, 2), shape['shape_type']
    if kind == 'circle':  # its centre, and a point on it
        ring = complex(*points[0]) + np.linalg.norm(points[1] - points[0]) * _UNIT_CIRCLE
        return np.stack([ring.real, ring.imag], 1)
    if kind not in ('rectangle', 'mask'):
        return points
    (left, top), (right, bottom) = points.min(0), points.max(0)
    if kind == 'mask':  # its points are its first and its last pixel
        right, bottom = right + 1, bottom + 1
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def _bitmap(shape: dict, size: Size) -> np.ndarray:
    """Return a painted shape's pixels, which labelme saves as a PNG of its box."""
    patch = Image.open(io.BytesIO(base64.b64decode(shape['mask']))).convert('L')
    left, top = np.min(shape['points'], 0).astype(int).tolist()
    whole = Image.new('L', size)
    whole.paste(patch, (left, top))
    return np.asarray(whole) > 0
