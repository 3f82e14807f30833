"""Finding which format a folder or a file is in, and reading its labels."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import UsageError
from . import limits
from .file_tree import LABEL_FOLDERS, FileTree
from .formats import coco, label_maps, labelme, voc, yolo
from .labels import Data

# Files that look like labels but are not read, and what to say of each.
_UNSUPPORTED = {
    '*_gtFine_*': "is Cityscapes'. Use one of mmseg's or mmdet's configs for it, without --data",
    'annotations.xml': "looks like CVAT's own XML. Export the task as COCO",
    'via_*.json': "looks like VIA's own JSON. Export the annotations as COCO",
    '*.csv': 'is a table, which is not read. Export or convert it to COCO',
    **dict.fromkeys(('*.zip', '*.tar', '*.tar.*', '*.tgz'), 'is an archive. Unpack it'),
    '*.json': "is neither COCO's, nor labelme's for an image of its name",
}
_SUPPORTED = (
    '--data takes a folder with COCO (a .json file), Pascal VOC (.xml), YOLO (.txt) or labelme '
    '(.json) files named as the images are, or with images/ beside masks/'
)


def read_labels(path: Path, classes: Sequence[str], task: str | None, any_suffix: bool) -> Data:
    """Return the labels at `path`, as their files have them. No image is opened.

    Args:
        classes: Name YOLO's class numbers, if no file does.
        task: Where a folder has both masks and objects, 'semantic' takes the masks.
        any_suffix: Whether an image may be any kind of file, as for the user's own loader.
    """
    if not path.exists():
        raise UsageError(f'the data folder {path} does not exist')
    if path.is_dir():
        tree = FileTree.inside_wrappers(path, any_suffix)
        data, files = _read_folder(tree, classes, task), tree.files
    else:
        data, files = _read_file(path, classes, any_suffix), [path]
    if data is None or not data.images:
        raise UsageError(f'{path} has no labelled images. {_advice(files)}')

    names = [instance.name for image in data.images for instance in image.instances]
    if len(names) > limits.ANNOTATIONS:
        raise UsageError(f'{path} has more than {limits.ANNOTATIONS:,} annotations, the limit')
    splits = {name: images for name, images in data.splits.items() if images}
    folders = dict(data.folders)
    for name in splits.keys() - folders.keys():
        folders[name] = Path(os.path.commonpath({image.path.parent for image in splits[name]}))
    classes = data.classes or sorted(set(names))
    return replace(data, path=path, splits=splits, folders=folders, classes=classes)


def _read_folder(tree: FileTree, classes: Sequence[str], task: str | None) -> Data | None:
    if task == 'semantic':
        return label_maps.read(tree) or _read_objects(tree, classes)
    data = _read_objects(tree, classes)
    if data is None:
        return label_maps.read(tree)
    return replace(data, other_tasks=['semantic']) if tree.masks else data


def _read_objects(tree: FileTree, classes: Sequence[str]) -> Data | None:
    """Return the reading of the first format that fits the folder."""
    if (tree.root / 'ImageSets/Main').is_dir():
        data = voc.read(tree)
        if data:
            return data
    coco_files = coco.find_files(tree)
    if 'train' not in coco_files.values():
        data = labelme.read(tree) or yolo.read(tree, classes) or voc.read(tree)
        if data:
            return data
    return coco.read(tree, coco_files) if any(coco_files.values()) else None


def _read_file(file: Path, classes: Sequence[str], any_suffix: bool) -> Data | None:
    if file.suffix.lower() == '.json':
        root = file.parents[1] if file.parent.name.lower() in LABEL_FOLDERS else file.parent
        return coco.read(FileTree(root, any_suffix), {file: 'train'})
    if file.suffix.lower() in ('.yaml', '.yml'):
        root = file.parent / str(yolo.read_yaml(file).get('path', ''))
        root = Path(os.path.abspath(root)) if os.path.isdir(root) else file.parent
        return yolo.read(FileTree(root, any_suffix), classes, file)
    return None


def _advice(files: list[Path]) -> str:
    """Name a file that looks like labels of a kind that is not read, and say which kinds are."""
    for pattern, description in _UNSUPPORTED.items():
        for file in files:
            if file.match(pattern):
                return f'{file.name} {description}. {_SUPPORTED}'
    return _SUPPORTED
