"""Reading YOLO: a text file of boxes or polygons for each image."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
import yaml

from ....errors import UsageError
from ...iterables import unique
from ...wording import short_list
from ..file_tree import FileTree, LabelFiles, Splits, path_endings
from ..folders import SPLIT_OF_WORD, SPLIT_WORDS, images_in, split_named
from ..labels import Data, Instance, LabelledImage
from ..notes import Notes
from ..outlines import box_around, compact
from .class_names import YOLO_CLASS_FILES, YOLO_CLASS_LISTS, in_number_order, read_class_names
from .parsing import read_lines, reading

_LARGEST_FRACTION = 1.5  # a box may overhang its image, but a larger number counts pixels
_BOX_COLUMNS = 5  # a class, a centre and a size


def read(tree: FileTree, classes: Sequence[str], yaml_file: Path | None = None) -> Data | None:
    """Return the folder's labels, or None if it has none in this format.

    Args:
        classes: Name the class numbers, if no file does.
        yaml_file: The data set's own, if the user named it.
    """
    split_lists = [tree.root / f'{word}.txt' for word in SPLIT_OF_WORD]
    files = [
        file
        for file in tree.with_suffix('.txt')
        if file.name not in YOLO_CLASS_LISTS and file not in split_lists
    ]
    label_files = tree.match_labels(files)
    if tree.images and not label_files and not yaml_file:
        return None

    yaml_file = yaml_file or _find_yaml(tree)
    if yaml_file:
        settings = read_yaml(yaml_file)
    else:  # Darknet's layout
        settings = {file.stem: file.name for file in split_lists if file.is_file()}
    with reading(yaml_file or tree.root, 'YOLO'):
        names = _class_names(tree, settings) or dict(enumerate(classes))
        splits = _listed_splits(tree, settings)
        if not splits:
            splits = tree.splits_by_folder(label_files, with_unlabelled=True)
    label_files.update(_label_files_outside(tree, splits))
    if not label_files:
        return None

    notes = Notes()

    def with_labels(image: LabelledImage) -> LabelledImage:
        if image.path not in label_files:
            notes.add('images have no label file, and count as empty', image.path)
            return image
        rows = [line.split() for line in read_lines(image.label_file) if not line.startswith('#')]
        if 'kpt_shape' in settings:  # of a pose, only the box is read
            rows = [row[:_BOX_COLUMNS] for row in rows]
        with reading(image.label_file, 'YOLO'):
            instances = tuple(_instance(row, names) for row in rows)
        return replace(image, instances=instances, is_normalised=True)

    data = tree.unparsed_data('YOLO', files, label_files, splits).map_images(with_labels)
    if names:
        classes = unique(names.values())
    else:
        made_up = {instance.name for image in data.images for instance in image.instances}
        classes = sorted(made_up, key=lambda name: (len(name), name))  # class_2 before class_10
    return replace(data, classes=classes).with_notes(notes)


def read_yaml(file: Path) -> dict:
    """Return a YAML's settings. Values stay text, so that a class may be called `no` or `007`."""
    with reading(file, 'YAML'):
        try:
            settings = yaml.load(file.read_bytes(), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(' '.join(str(error).split())) from error
    return settings if isinstance(settings, dict) else {}


def _find_yaml(tree: FileTree) -> Path | None:
    files = [file for file in tree.with_suffix('.yaml', '.yml') if file.parent == tree.root]
    files = [file for file in files if 'names' in read_yaml(file)]
    if len(files) > 1:
        raise UsageError(
            f'there are several YOLO data sets. Give one as --data: {short_list(files)}'
        )
    return files[0] if files else None


def _class_names(tree: FileTree, settings: dict) -> dict[int, str]:
    names = settings.get('names')
    if not names:
        return read_class_names(tree, YOLO_CLASS_FILES)
    if isinstance(names, str):
        raise ValueError(f'names must be a list, and is {names!r}')
    return in_number_order(dict(enumerate(names)) if isinstance(names, list) else names)


def _listed_splits(tree: FileTree, settings: dict) -> Splits:
    """Return the images of each split that the settings name, as folders or as lists."""
    splits: Splits = {}
    for split, words in SPLIT_WORDS.items():
        entries: str | list[str] = next((settings[w] for w in words if settings.get(w)), [])
        if isinstance(entries, str):
            entries = [entries]
        for entry in entries:
            path = _locate(tree.root, settings.get('path', ''), entry)
            if path:
                splits.setdefault(split, []).extend(_images_at(tree, path))
            elif split != 'test' and entry not in ('null', '~'):  # Roboflow always names a test
                raise ValueError(f'its {split} images, {entry}, are not in {tree.root}')
    return splits


def _images_at(tree: FileTree, path: Path) -> list[Path]:
    """Return the images in a folder, or those that a text file lists."""
    is_in_tree = path.is_relative_to(tree.root)
    if not path.is_dir():
        return tree.resolve(read_lines(path), path, None if is_in_tree else path.parent)
    if is_in_tree:
        return [image for image in tree.images if image.is_relative_to(path)]
    return images_in(path)


def _locate(root: Path, base: str, entry: str) -> Path | None:
    """Return where an entry points, or else the longest ending of its path that is below `root`."""
    candidates = []
    if not (root / entry.lstrip('./')).exists():  # Roboflow adds a ../ that is not meant
        candidates.append(root / entry)
    for path in (f'{base}/{entry}', entry):  # it often starts on another machine
        parts = PurePosixPath(path.replace('\\', '/')).parts
        names = [name for name in parts if name not in ('/', '..')]
        split = split_named(*names[-2:])
        endings = path_endings(names) or [()]
        candidates += [root.joinpath(*end) for end in endings if split_named(*end[-2:]) == split]
    candidates.append(root / base / entry)
    return next((Path(os.path.normpath(one)) for one in candidates if os.path.exists(one)), None)


def _label_files_outside(tree: FileTree, splits: Splits) -> LabelFiles:
    """Find labels outside the folder by YOLO's own rule: under `labels`, or beside the image."""
    label_files = {}
    for image in chain(*splits.values()):
        if image.is_relative_to(tree.root):
            continue
        under_labels = Path('/labels/'.join(image.as_posix().rsplit('/images/', 1)))
        for path in (under_labels.with_suffix('.txt'), image.with_suffix('.txt')):
            if path.is_file():
                label_files[image] = path
                break
    return label_files


def _instance(row: list[str], names: dict[int, str]) -> Instance:
    """Read a class, and then a centre and a size, or a polygon. A last, odd number is a score."""
    line = f'{" ".join(row)!r:.80}'
    number, *values = map(float, row)
    points = np.reshape(values[: len(values) // 2 * 2], (-1, 2))
    if len(points) < 2:
        raise ValueError(f'{line} must have at least {_BOX_COLUMNS} numbers')
    if len(points) == 2:
        centre, size = points
        polygon, corners, is_reversed = None, centre + size * [[-0.5], [0.5]], size.min() < 0
    else:
        polygon, corners, is_reversed = compact(points.tolist()), points, False
    if is_reversed or not np.abs(corners).max() <= _LARGEST_FRACTION:  # NaN fails too
        raise ValueError(f'in {line}, coordinates must be from 0 to 1')
    if number < 0 or number % 1 or (names and number not in names):
        raise ValueError(
            f'it has the class {row[0]}, but the names are {short_list([*names.items()])}'
        )
    return Instance(names.get(int(number), f'class_{int(number)}'), box_around(corners), polygon)
