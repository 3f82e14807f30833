"""Finding which format a folder or file is in, and reading its labels."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ...errors import UsageError
from . import limits
from .formats import coco, label_maps, labelme, voc, yolo
from .labels import Data
from .tree import LABEL_FOLDERS, Tree


def read_labels(path: Path, classes: Sequence[str], task: str | None, any_suffix: bool) -> Data:
    """Read the labels at `path`. Of masks and objects, masks are for the task 'semantic'."""
    if not path.exists():
        raise UsageError(f'the data folder {path} does not exist')
    if not path.is_dir():
        data = _read_file(path, classes, any_suffix)
    elif task == 'semantic':
        data = label_maps.read(tree := Tree(path, any_suffix)) or _read_objects(tree, classes)
    elif data := _read_objects(tree := Tree(path, any_suffix), classes):
        data.other_tasks = ['semantic'] if tree.masks else []
    else:
        data = label_maps.read(tree)
    if data is None or not data.items:
        raise UsageError(
            f'{path} has no labelled images. Expected COCO (a .json file), Pascal VOC (.xml), '
            'YOLO (.txt) or labelme (.json) files named as the images are, or images/ beside masks/'
        )
    names = [shape.name for item in data.items for shape in item.shapes]
    if len(names) > limits.ANNOTATIONS:
        raise UsageError(f'{path} has more than {limits.ANNOTATIONS:,} annotations, the limit')
    data.path, data.splits = path, {name: items for name, items in data.splits.items() if items}
    data.classes = data.classes or sorted(set(names))
    for name in data.splits.keys() - data.folders.keys():
        data.folders[name] = Path(os.path.commonpath({i.path.parent for i in data.splits[name]}))
    return data


def _read_objects(tree: Tree, classes: Sequence[str]) -> Data | None:
    if (tree.root / 'ImageSets/Main').is_dir() and (data := voc.read(tree)):
        return data
    if 'train' not in (files := coco.find(tree)):
        if data := labelme.read(tree) or yolo.read(tree, classes) or voc.read(tree):
            return data
    return coco.read(tree, files) if files else None


def _read_file(file: Path, classes: Sequence[str], any_suffix: bool) -> Data | None:
    if file.suffix.lower() == '.json':
        root = file.parents[1] if file.parent.name.lower() in LABEL_FOLDERS else file.parent
        return coco.read(Tree(root, any_suffix), dict(train=file))
    if file.suffix.lower() in ('.yaml', '.yml'):
        root = file.parent / str(yolo.settings_of(file).get('path', ''))
        root = Path(os.path.abspath(root)) if os.path.isdir(root) else file.parent
        return yolo.read(Tree(root, any_suffix), classes, file)
    raise UsageError(f"--data takes a folder, a COCO .json or YOLO's .yaml, and {file} is none")
