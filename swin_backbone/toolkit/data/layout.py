"""Finding which format a folder or file is in, and reading its labels."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ...errors import UsageError
from . import limits
from .file_tree import LABEL_FOLDERS, Tree
from .formats import coco, label_maps, labelme, voc, yolo
from .labels import Data

_UNREAD = {
    '*_gtFine_*': "is Cityscapes'. Use one of mmseg's or mmdet's configs for it, without --data",
    'annotations.xml': "looks like CVAT's own XML. Export the task as COCO",
    'via_*.json': "looks like VIA's own JSON. Export the annotations as COCO",
    '*.csv': 'is a table, which is not read. Export or convert it to COCO',
    **dict.fromkeys(('*.zip', '*.tar', '*.tar.*', '*.tgz'), 'is an archive. Unpack it'),
    '*.json': "is neither COCO's, nor labelme's for an image of its name",
}


def read_labels(path: Path, classes: Sequence[str], task: str | None, any_suffix: bool) -> Data:
    """Read the labels at `path`. Of masks and objects, masks are for the task 'semantic'."""
    if not path.exists():
        raise UsageError(f'the data folder {path} does not exist')
    tree = Tree(path, any_suffix).unwrapped() if path.is_dir() else None
    data = _read_folder(tree, classes, task) if tree else _read_file(path, classes, any_suffix)
    if data is None or not data.items:
        advice = _advice(tree.files if tree else [path])
        raise UsageError(f'{path} has no labelled images. {advice}')
    names = [shape.name for item in data.items for shape in item.shapes]
    if len(names) > limits.ANNOTATIONS:
        raise UsageError(f'{path} has more than {limits.ANNOTATIONS:,} annotations, the limit')
    data.path, data.splits = path, {name: items for name, items in data.splits.items() if items}
    data.classes = data.classes or sorted(set(names))
    for name in data.splits.keys() - data.folders.keys():
        data.folders[name] = Path(os.path.commonpath({i.path.parent for i in data.splits[name]}))
    return data


def _read_folder(tree: Tree, classes: Sequence[str], task: str | None) -> Data | None:
    data = label_maps.read(tree) if task == 'semantic' else None
    data = data or (voc.read(tree) if (tree.root / 'ImageSets/Main').is_dir() else None)
    files = {} if data else coco.find(tree)
    if 'train' not in files.values():
        data = data or labelme.read(tree) or yolo.read(tree, classes) or voc.read(tree)
    data = data or (coco.read(tree, files) if any(files.values()) else None)
    if data and tree.masks and task != 'semantic':
        data.other_tasks = ['semantic']
    return data or label_maps.read(tree)


def _read_file(file: Path, classes: Sequence[str], any_suffix: bool) -> Data | None:
    if file.suffix.lower() == '.json':
        root = file.parents[1] if file.parent.name.lower() in LABEL_FOLDERS else file.parent
        return coco.read(Tree(root, any_suffix), {file: 'train'})
    if file.suffix.lower() in ('.yaml', '.yml'):
        root = file.parent / str(yolo.settings_of(file).get('path', ''))
        root = Path(os.path.abspath(root)) if os.path.isdir(root) else file.parent
        return yolo.read(Tree(root, any_suffix), classes, file)
    return None


def _advice(files: list[Path]) -> str:
    """Name a file that looks like labels of a kind that is not read, and say what is."""
    found = (f'{f.name} {what}. ' for p, what in _UNREAD.items() for f in files if f.match(p))
    return next(found, '') + (
        '--data takes a folder with COCO (a .json file), Pascal VOC (.xml), YOLO (.txt) or labelme '
        '(.json) files named as the images are, or with images/ beside masks/'
    )
