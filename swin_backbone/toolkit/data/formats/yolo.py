"""YOLO: a text file of boxes or polygons for each image."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
import yaml

from ....errors import UsageError
from ..file_tree import Tree
from ..folders import SPLIT_OF_WORD, SPLITS, images_in, some, split_named
from ..labels import Data, Shape
from ..outlines import box_around, compact
from .class_names import FOR_OBJECTS, class_names
from .parsing import lines_of, reading

_LARGEST_FRACTION = 1.5  # a box may overhang its image, but a larger number counts pixels


def settings_of(file: Path) -> dict:
    """Read a YAML file. Every value stays text, so that a class may be called `no` or `007`."""
    with reading(file, 'YAML'):
        try:
            settings = yaml.load(file.read_bytes(), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(' '.join(str(error).split())) from error
    return settings if isinstance(settings, dict) else {}


def read(tree: Tree, classes: Sequence[str], file: Path | None = None) -> Data | None:
    """`file` is the data set's YAML. `classes` name the numbers where no file does."""
    lists = [tree.root / f'{name}.txt' for name in SPLIT_OF_WORD]
    files = [f for f in tree.with_suffix('.txt') if f.name not in FOR_OBJECTS[1] and f not in lists]
    if not (pairs := tree.pair(files)) and tree.images and not file:
        return None
    file = file or _settings_file(tree)
    settings = settings_of(file) if file else {f.stem: f.name for f in lists if f.is_file()}
    with reading(file or tree.root, 'YOLO'):
        names = class_names(tree, FOR_OBJECTS, settings) or dict(enumerate(classes))
        splits = _listed(tree, settings) or tree.by_split(pairs, with_unlabelled=True)
    for image in (i for i in chain(*splits.values()) if not i.is_relative_to(tree.root)):
        mirrored = Path('/labels/'.join(image.as_posix().rsplit('/images/', 1)))  # YOLO's own rule
        labels = (path.with_suffix('.txt') for path in (image, mirrored))
        pairs.update((image, label) for label in labels if label.is_file())
    if not pairs:
        return None

    data = tree.collect('YOLO', files, pairs, splits)
    columns = 5 if 'kpt_shape' in settings else None  # of a pose, only the box
    for item in data.items:
        if item.path not in pairs:
            data.notes.add('images have no label file, and count as empty', item.path)
            continue
        rows = (line.split()[:columns] for line in lines_of(item.source) if line[0] != '#')
        with reading(item.source, 'YOLO'):
            item.shapes, item.is_relative = [_shape(row, names) for row in rows], True
    found = {shape.name for item in data.items for shape in item.shapes}
    data.classes = list(dict.fromkeys(names.values())) or sorted(found, key=lambda n: (len(n), n))
    return data


def _settings_file(tree: Tree) -> Path | None:
    files = [file for file in tree.with_suffix('.yaml', '.yml') if file.parent == tree.root]
    files = [file for file in files if 'names' in settings_of(file)]
    if len(files) > 1:
        raise UsageError(f'there are several YOLO data sets. Give one as --data: {some(files)}')
    return files[0] if files else None


def _listed(tree: Tree, settings: dict) -> dict[str, list[Path]]:
    """Return the images of each split that the settings name, as folders or as lists."""
    splits: dict[str, list[Path]] = {}
    for split, names in SPLITS.items():
        entries: str | list[str] = next(filter(None, map(settings.get, names)), [])
        for entry in [entries] if isinstance(entries, str) else entries:
            if (place := _place(tree.root, settings.get('path', ''), entry)) is None:
                if split == 'test' or entry in ('null', '~'):  # Roboflow names one even if absent
                    continue
                raise ValueError(f'its {split} images, {entry}, are not in {tree.root}')
            if place.is_dir() and not place.is_relative_to(tree.root):
                images = images_in(place)
            elif place.is_dir():
                images = [image for image in tree.images if image.is_relative_to(place)]
            else:
                folder = None if place.is_relative_to(tree.root) else place.parent
                images = tree.resolve(lines_of(place), place, folder)
            splits.setdefault(split, []).extend(images)
    return splits


def _place(root: Path, base: str, entry: str) -> Path | None:
    """Return where an entry points, or else the longest end of its path that is below `root`."""
    places = [] if (root / entry.lstrip('./')).exists() else [root / entry]  # Roboflow adds ../
    for path in (f'{base}/{entry}', entry):  # it often starts on another machine
        parts = [p for p in PurePosixPath(path.replace('\\', '/')).parts if p not in ('/', '..')]
        ends = (parts[start:] for start in range(len(parts) or 1))
        split = split_named(*parts[-2:])
        places += [root.joinpath(*end) for end in ends if split_named(*end[-2:]) == split]
    found = filter(os.path.exists, [*places, root / base / entry])
    return next((Path(os.path.normpath(place)) for place in found), None)


def _shape(row: list[str], names: dict[int, str]) -> Shape:
    """Read a class, and then a centre and a size, or a polygon. A last, odd number is a score."""
    number, *values = map(float, row)
    points, line = np.reshape(values[: len(values) // 2 * 2], (-1, 2)), f'{" ".join(row)!r:.80}'
    if len(points) < 2:
        raise ValueError(f'{line} must have at least 5 numbers')
    polygon = compact(points.tolist()) if len(points) > 2 else None
    corners = points if polygon else points[0] + points[1] * [[-0.5], [0.5]]
    if not np.abs(corners).max() <= _LARGEST_FRACTION or (not polygon and points[1].min() < 0):
        raise ValueError(f'in {line}, coordinates must be from 0 to 1')
    if number < 0 or number % 1 or (names and number not in names):
        raise ValueError(f'it has the class {row[0]}, but the names are {some([*names.items()])}')
    return Shape(names.get(int(number), f'class_{int(number)}'), box_around(corners), polygon)
