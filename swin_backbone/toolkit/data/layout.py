"""Finding which format a folder or file is in, and reading its labels."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ...errors import UsageError
from .formats import coco, label_maps, labelme, voc, yolo
from .formats.text import check_count
from .labels import Data
from .tree import LABEL_FOLDERS, Tree


def read_labels(path: Path, classes: Sequence[str], task: str | None, any_suffix: bool) -> Data:
    """Where there are both, masks are read for the task 'semantic', and objects for any other."""
    if not path.exists():
        raise UsageError(f'the data folder {path} does not exist')
    if path.is_dir():
        data = _read_folder(Tree(path, any_suffix), classes, task)
    else:
        data = _read_file(path, classes, any_suffix)
    if data is None or not data.items:
        raise UsageError(
            f'{path} has no labelled images. Expected COCO (a .json file), Pascal VOC (.xml), '
            'YOLO (.txt) or labelme (.json) files named as the images are, or images/ beside masks/'
        )
    data.path, data.splits = path, {name: items for name, items in data.splits.items() if items}
    check_count(sum(len(item.shapes) for item in data.items), path)
    for name, items in data.splits.items():
        if name not in data.folders:
            data.folders[name] = Path(os.path.commonpath({item.path.parent for item in items}))
    return data


def _read_folder(tree: Tree, classes: Sequence[str], task: str | None) -> Data | None:
    if task == 'semantic' and (data := label_maps.read(tree)):
        return data
    data = _read_objects(tree, classes)
    if data and task != 'semantic' and tree.masks:
        data.other_tasks.append('semantic')
    return data or label_maps.read(tree)


def _read_objects(tree: Tree, classes: Sequence[str]) -> Data | None:
    if (tree.root / voc.LISTS).is_dir() and (data := voc.read(tree)):
        return data
    if 'train' not in (files := coco.find(tree)):
        if data := labelme.read(tree) or yolo.read(tree, classes) or voc.read(tree):
            return data
    return coco.read(tree, files) if files else None


def _read_file(file: Path, classes: Sequence[str], any_suffix: bool) -> Data | None:
    if file.suffix.lower() == '.json':
        is_nested = file.parent.name.lower() in LABEL_FOLDERS
        tree = Tree(file.parents[1] if is_nested else file.parent, any_suffix)
        return coco.read(tree, dict(train=file))
    if file.suffix.lower() in ('.yaml', '.yml'):
        root = file.parent / str(yolo.settings_of(file).get('path', ''))
        root = Path(os.path.abspath(root)) if os.path.isdir(root) else file.parent
        return yolo.read(Tree(root, any_suffix), classes, file)
    raise UsageError(f"--data takes a folder, a COCO .json or YOLO's .yaml, and {file} is none")
