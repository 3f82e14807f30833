"""YOLO: a text file of boxes or polygons for each image. supervision parses the lines."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from ....errors import UsageError, require
from ..folders import SPLITS, some, split_named
from ..labels import Data, Item, Notes, Shape
from ..outlines import compact
from ..tree import Tree
from .text import lines_of, reading

_NAME_FILES = ('classes.txt', 'labels.txt', 'obj.names', 'classes.names', '_darknet.labels')
_LARGEST_FRACTION = 1.5  # a box may overhang its image, but a larger number counts pixels


def settings_of(file: Path) -> dict[str, Any]:
    """Every value stays text, so that a class may be called `no` or `007`."""
    with reading(file, 'YAML'):
        try:
            settings = yaml.load(file.read_bytes(), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(' '.join(str(error).split())) from error
    return settings if isinstance(settings, dict) else {}


def read(tree: Tree, classes: Sequence[str], file: Path | None = None) -> Data | None:
    """`file` is the data set's YAML. `classes` name the numbers where no file does."""
    lists = [tree.root / f'{name}.txt' for names in SPLITS.values() for name in names]
    files = [f for f in tree.with_suffix('.txt') if f.name not in _NAME_FILES and f not in lists]
    if not (pairs := tree.pair(files)):
        return None
    file = file or _settings_file(tree)
    settings = settings_of(file) if file else {f.stem: f.name for f in lists if f.is_file()}
    with reading(file or tree.root, 'YOLO'):
        names = _names(tree, settings) or dict(enumerate(classes))
        splits = _listed(tree, settings) or tree.by_split(tree.neighbours(pairs))

    data = Data(tree.root, 'YOLO', {}, [], Notes())
    for split, images in splits.items():
        items = data.splits[split] = [Item(path, pairs.get(path, tree.root)) for path in images]
        for item in items:
            if item.path in pairs:
                with reading(item.source, 'YOLO'):
                    item.shapes = _shapes(lines_of(item.source), names, 'kpt_shape' in settings)
                item.is_relative = True
            else:
                data.notes.add('images have no label file, and count as empty', item.path)
    found = {shape.name for item in data.items for shape in item.shapes}
    data.classes = list(dict.fromkeys(names.values())) or sorted(found, key=lambda n: (len(n), n))
    labels = [file for file in files if not file.name.lower().startswith(('readme', 'licen'))]
    tree.count_unused(labels, pairs, {item.path for item in data.items}, data.notes)
    return data


def _settings_file(tree: Tree) -> Path | None:
    files = [file for file in tree.with_suffix('.yaml', '.yml') if file.parent == tree.root]
    files = [file for file in files if 'names' in settings_of(file)]
    if len(files) > 1:
        raise UsageError(
            f'{tree.root} has several YOLO data sets. Give one as --data: {some(files)}'
        )
    return files[0] if files else None


def _names(tree: Tree, settings: dict[str, Any]) -> dict[int, str]:
    names = settings.get('names')
    if not names:
        files = [file for file in tree.files if file.name in _NAME_FILES or file.suffix == '.names']
        if len({tuple(lines_of(file)) for file in files}) > 1:
            raise UsageError(f'the lists of classes differ: {some(files)}')
        names = lines_of(files[0]) if files else []
    if isinstance(names, str):
        raise ValueError(f'names must be a list, and is {names!r}')
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    return dict(sorted((int(number), name.strip()) for number, name in numbered))


def _listed(tree: Tree, settings: dict[str, Any]) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for split, names in SPLITS.items():
        entries: Any = next((settings[name] for name in names if settings.get(name)), [])
        for entry in [entries] if isinstance(entries, str) else entries:
            place = _place(tree.root, f'{settings.get("path", "")}/{entry}')
            if (place := place or _place(tree.root, entry)) is None:
                if split == 'test' or entry in ('null', '~'):  # Roboflow names one even if absent
                    continue
                raise ValueError(f'its {split} images, {entry}, are not in {tree.root}')
            images = splits.setdefault(split, [])
            if place.is_dir():
                depth = len(place.parts)
                images += [image for image in tree.images if image.parts[:depth] == place.parts]
            for line in lines_of(place) if place.is_file() else ():
                if len(found := tree.named(line)) != 1:
                    cause = f'could be any of {some(found)}' if found else 'does not exist'
                    raise UsageError(f'{place} lists {line}, which {cause}')
                images += found
    return splits


def _place(root: Path, entry: str) -> Path | None:
    """The longest end of the path that is below `root`. It often starts on another machine."""
    parts = [p for p in PurePosixPath(entry.replace('\\', '/')).parts if p not in ('/', '..')]
    ends = (parts[start:] for start in range(len(parts) or 1))
    fitting = (end for end in ends if split_named(*end[-2:]) == split_named(*parts[-2:]))
    return next(filter(os.path.exists, (root.joinpath(*end) for end in fitting)), None)


def _shapes(lines: list[str], names: dict[int, str], has_keypoints: bool) -> list[Shape]:
    parse = require('supervision.dataset.formats.yolo', 'Reading YOLO labels')
    rows = [line.split()[: 5 if has_keypoints else None] for line in lines if line[0] != '#']
    found = parse.yolo_annotations_to_detections(list(map(' '.join, rows)), (1, 1), False)
    shapes = []
    for row, number, (left, top, right, bottom) in zip(rows, found.class_id, found.xyxy.tolist()):
        if not all(abs(side) <= _LARGEST_FRACTION for side in (left, top, right, bottom)):
            raise ValueError(f'in {" ".join(row)!r:.80}, coordinates must be from 0 to 1')
        if number < 0 or (names and number not in names):
            raise ValueError(
                f'it has the class {number}, but the names are {some([*names.items()])}'
            )
        # A line of even length ends in a score. supervision would give a polygon only as a bitmap.
        polygon = compact([row[1 : len(row) - 1 + len(row) % 2]]) if len(row) > 6 else None
        box = (left, top, right - left, bottom - top)
        shapes.append(Shape(names.get(number, f'class_{number}'), box, polygon))
    return shapes
