"""Reading YOLO: a text file of boxes or polygons for each image."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
import yaml

from ....errors import UsageError
from ...iterables import grouped, unique
from ...wording import short_list
from ..file_tree import FileTree, LabelFiles, Splits, path_endings
from ..folders import IMAGE_SUFFIXES, SPLIT_OF_WORD, SPLIT_WORDS, images_in, split_named
from ..labels import Data, Instance, LabelledImage
from ..notes import Notes
from ..outlines import box_around, compact
from ..pairing import Pairing
from ..split_lists import splits_of
from .class_names import YOLO_CLASS_FILES, YOLO_CLASS_LISTS, in_number_order, read_class_names
from .parsing import read_lines, reading
from .yolo_rows import BOX_COLUMNS, Row, choose_columns, shown

_LARGEST_FRACTION = 1.5  # a box may overhang its image, but a larger number counts pixels
_BEGINS_AS_ROW = re.compile(rb'[\s\x80-\xff]*(#.*\s*)*(\Z|[-+.\de]+[ \t,;]+[-+.\d])')


def read(
    tree: FileTree, pairing: Pairing, classes: Sequence[str], yaml_file: Path | None = None
) -> Data | None:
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
    label_files = pairing.match(_without_other_texts(files))
    if tree.images and not label_files and not yaml_file:
        return None

    yaml_file = yaml_file or _find_yaml(tree)
    settings = read_yaml(yaml_file) if yaml_file else {}
    if not yaml_file and split_lists[0].is_file():  # Darknet's, which may point outside the folder
        settings = {file.stem: file.name for file in split_lists if file.is_file()}
    with reading(yaml_file or tree.root, 'YOLO'):
        names = _class_names(tree, settings) or dict(enumerate(classes))
        splits = _listed_splits(tree, settings)
    if not splits and label_files:
        splits = splits_of(tree, label_files, with_unlabelled=True)
    label_files.update(_label_files_outside(tree, splits))
    if not label_files:
        return None

    if yaml_file:
        tree.consulted.add(yaml_file)
    data = tree.unparsed_data('YOLO', files, label_files, splits)
    asked = tree.flags.yolo_columns
    data = _with_labels(data, names, asked or ('box' if 'kpt_shape' in settings else None))
    if names:
        classes = unique(names.values())
    else:
        made_up = {instance.name for image in data.images for instance in image.instances}
        classes = sorted(made_up, key=lambda name: (len(name), name))  # class_2 before class_10
    return replace(data, classes=classes, obeyed_flags=[f'--yolo-columns {asked}'] if asked else [])


def _without_other_texts(files: list[Path]) -> list[Path]:
    """Drop the folders in which no text begins as a row does, such as those of captions."""
    kept = []
    for siblings in grouped((file.parent, file) for file in files).values():
        for file in siblings:
            with reading(file, 'YOLO'), file.open('rb') as stream:
                if _BEGINS_AS_ROW.match(stream.read(4096).replace(b'\0', b'')):
                    kept += siblings
                    break
    return kept


def _with_labels(data: Data, names: dict[int, str], asked: str | None) -> Data:
    files = [image.label_file for image in data.images if image.label_file != image.path]
    rows = {file: _read_rows(file) for file in files}
    is_polygon = choose_columns(rows, asked) == 'polygon'
    notes = Notes()

    def with_instances(image: LabelledImage) -> LabelledImage:
        if image.label_file not in rows:
            notes.add('images have no label file, and count as empty', image.path)
            return image
        used_rows = []
        for row in rows[image.label_file]:
            used = len(row) - (len(row) + 1) % 2 if is_polygon else BOX_COLUMNS
            if len(row) > used:
                shape = 'polygon' if used > BOX_COLUMNS else 'box'
                notes.add(
                    f'rows have columns after their {shape}, which are not used', image.label_file
                )
            used_rows.append(row[:used])
        with reading(image.label_file, 'YOLO'):
            instances = [_instance(row, names) for row in used_rows]
        return replace(image, instances=tuple(instances), is_normalised=True)

    return data.map_images(with_instances).with_notes(notes)


def _read_rows(file: Path) -> list[Row]:
    lines = [line for line in read_lines(file) if not line.startswith('#')]
    with reading(file, 'YOLO'):
        return [array('d', map(float, line.split())) for line in lines]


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
    """Return the images in a folder, or those that a text file lists, or the image itself."""
    if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
        return [path]
    is_in_tree = path.is_relative_to(tree.root)
    if not path.is_dir():
        tree.consulted.add(path)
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


def _instance(row: Row, names: dict[int, str]) -> Instance:
    """Read a class, and then a centre and a size, or a polygon."""
    number, *values = row
    points = np.reshape(values[: len(values) // 2 * 2], (-1, 2))
    if len(points) < 2:
        raise ValueError(f'{shown(row)} must have at least {BOX_COLUMNS} numbers')
    if len(points) == 2:
        centre, size = points
        polygon, corners, is_reversed = None, centre + size * [[-0.5], [0.5]], size.min() < 0
    else:
        polygon, corners, is_reversed = compact(points.tolist()), points, False
    if is_reversed or not np.abs(corners).max() <= _LARGEST_FRACTION:  # NaN fails too
        raise ValueError(f'in {shown(row)}, coordinates must be from 0 to 1')
    if number < 0 or number % 1 or (names and number not in names):
        raise ValueError(
            f'it has the class {number:g}, but the names are {short_list([*names.items()])}'
        )
    return Instance(names.get(int(number), f'class_{int(number)}'), box_around(corners), polygon)
