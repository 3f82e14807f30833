"""Finding which format a folder or a file is in, and reading its labels."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import UsageError
from ..iterables import grouped, unique
from ..request import LabelFlags
from ..wording import short_list
from . import limits
from .file_tree import README_OR_LICENCE, FileTree
from .folders import LABEL_FOLDERS, split_named
from .formats import coco, label_maps, labelme, voc, yolo
from .labels import Data
from .pairing import Pairing, SeveralLabelSets
from .rival_formats import first_difference, masks_differ

_FORMATS = ('coco', 'labelme', 'yolo', 'voc')  # as `--labels` names them
# Files that are neither images nor labels, and so are not worth naming.
_OTHER_SUFFIXES = '.md .rst .pdf .html .py .pyc .ipynb .sh .log .cache .db .ini .pth .pt'.split()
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


def read_labels(
    path: Path, classes: Sequence[str], task: str | None, flags: LabelFlags, any_suffix: bool
) -> Data:
    """Return the labels at `path`, as their files have them.

    Args:
        classes: Name YOLO's class numbers, if no file does.
        task: Where a folder has both masks and objects, 'semantic' takes the masks.
        any_suffix: Whether an image may be any kind of file, as for the user's own loader.
    """
    if not path.exists():
        raise UsageError(f'the data folder {path} does not exist')
    if path.is_dir():
        tree = FileTree.inside_wrappers(path, flags, any_suffix)
        data = _read_folder(tree, classes, task)
        if data is None or not data.images:
            raise UsageError(f'{path} has no labelled images. {_folder_advice(tree)}')
        data = replace(data, unused=[*data.unused, *_unused_files(tree, data, path)])
    else:
        data = _read_file(path, classes, flags, any_suffix)
        if data is None or not data.images:
            raise UsageError(f'{path} has no labelled images. {_advice([path])}')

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
    pairing = Pairing(tree)
    names_a_format = any(name.lower() in _FORMATS for name in tree.flags.labels)
    data = None
    if tree.flags.mask_values or (task == 'semantic' and not names_a_format):
        data = label_maps.read(tree, pairing, classes)
        if data and not (tree.flags.mask_values or pairing.obeyed_names):
            _check_against_outlines(data, tree, pairing)
    if data is None:
        data = _read_objects(tree, pairing, classes)
        if data and tree.masks:
            data = replace(data, other_tasks=['semantic'])
    data = data or label_maps.read(tree, pairing, classes)
    return _obeying(data, pairing.obeyed_names) if data else None


def _check_against_outlines(masks: Data, tree: FileTree, pairing: Pairing) -> None:
    """Refuse masks beside outlines that mark something else. A segmenter could learn either."""
    try:
        objects = _read_objects(tree, pairing, ())
    except UsageError:
        return  # what cannot be read is no second reading, and is named as not read
    if objects and masks_differ(masks, objects):
        raise UsageError(
            f'{tree.root} has {masks.format}, and outlines as {objects.format} that mark something '
            f'else. Choose with --labels {pairing.name_of(masks.images[0].label_file)} or '
            f'--labels {objects.format.lower()}'
        )


def _read_objects(tree: FileTree, pairing: Pairing, classes: Sequence[str]) -> Data | None:
    """Return the folder's objects. If it has them in several formats, those must agree."""
    readers: dict[str, Callable[[], Data | None]] = dict(
        coco=lambda: None if pairing.obeyed_names else _read_coco(tree),
        labelme=lambda: labelme.read(tree, pairing),
        yolo=lambda: yolo.read(tree, pairing, classes),
        voc=lambda: voc.read(tree, pairing),
    )
    for name in tree.flags.labels:
        data = readers[name.lower()]() if name.lower() in readers else None
        if data:
            return _obeying(data, [name])

    names = list(readers)
    if (tree.root / 'ImageSets/Main').is_dir():
        names.sort(key=lambda name: name != 'voc')
    readings: dict[str, Data] = {}
    for name in names:
        try:
            data = readers[name]()
        except UsageError as error:
            if not readings or isinstance(error, SeveralLabelSets):
                raise
            continue  # what cannot be read is no second reading, and is named as not read
        if data:
            readings[name] = data
    if len(readings) > 1 and 'coco' in readings and 'train' not in readings['coco'].splits:
        del readings['coco']  # it serves another tool's evaluation
    if not readings:
        return None

    (first, data), *rivals = readings.items()
    for name, rival in rivals:
        image = first_difference(data, rival)
        if image:
            raise UsageError(
                f'{tree.root} has labels as {data.format} and as {rival.format}, which differ for '
                f'{image.path.name}. Choose with --labels {first} or --labels {name}'
            )
    return data


def _read_coco(tree: FileTree) -> Data | None:
    files = coco.find_files(tree)
    return coco.split_by_lists(tree, coco.read(tree, files)) if any(files.values()) else None


def _read_file(
    file: Path, classes: Sequence[str], flags: LabelFlags, any_suffix: bool
) -> Data | None:
    if file.suffix.lower() == '.json':
        root = file.parents[1] if file.parent.name.lower() in LABEL_FOLDERS else file.parent
        tree = FileTree(root, flags, any_suffix)
        whole = coco.read(tree, {file: 'train'})
        is_one_split = split_named(file.name, file.parent.name)
        return whole if is_one_split else coco.split_by_lists(tree, whole)
    if file.suffix.lower() in ('.yaml', '.yml'):
        root = file.parent / str(yolo.read_yaml(file).get('path', ''))
        root = Path(os.path.abspath(root)) if os.path.isdir(root) else file.parent
        tree = FileTree(root, flags, any_suffix)
        pairing = Pairing(tree)
        data = yolo.read(tree, pairing, classes, file)
        return _obeying(data, pairing.obeyed_names) if data else None
    return None


def _obeying(data: Data, names: Sequence[str]) -> Data:
    return replace(data, obeyed_flags=[*data.obeyed_flags, *(f'--labels {one}' for one in names)])


def _unused_files(tree: FileTree, data: Data, start: Path) -> list[str]:
    """Name the files that nothing has read, those of one folder and suffix as `folder/*.png`."""
    used = {file for image in data.images for file in (image.path, image.label_file)}
    image_folders = {image.path.parent for image in data.images}
    counted = {image for image in tree.images if image.parent in image_folders}  # by the notes
    skipped = used | counted | tree.consulted
    kinds = grouped(((file.parent, file.suffix), file) for file in tree.files)
    names = []
    for (folder, suffix), files in kinds.items():
        unused = [one for one in files if not (one in skipped or README_OR_LICENCE.match(one.name))]
        if not unused or suffix.lower() in _OTHER_SUFFIXES:
            continue
        name = (unused[0] if len(unused) == 1 else folder / f'*{suffix}').relative_to(start)
        if 1 < len(unused) < len(files):
            names.append(f'{name.as_posix()} ({len(unused)} of {len(files)})')
        else:
            names.append(name.as_posix())
    return names


def _folder_advice(tree: FileTree) -> str:
    is_known = any(file.match(pattern) for pattern in _UNSUPPORTED for file in tree.files)
    if tree.masks and not is_known:
        mask = next(iter(tree.masks)).relative_to(tree.root)
        return (
            f'{mask} looks like a mask, but no image has its name. Give each image one mask, '
            'named as the image is'
        )
    folders = unique(str(image.parent.relative_to(tree.root)) for image in tree.images)
    if len(folders) > 1 and not is_known:
        return f'If one of {short_list(folders)} holds masks, name it with --labels. {_SUPPORTED}'
    return _advice(tree.files)


def _advice(files: list[Path]) -> str:
    """Name a file that looks like labels of a kind that is not read, and say which kinds are."""
    for pattern, description in _UNSUPPORTED.items():
        for file in files:
            if file.match(pattern):
                return f'{file.name} {description}. {_SUPPORTED}'
    return _SUPPORTED
