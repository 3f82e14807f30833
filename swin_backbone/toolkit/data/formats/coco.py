"""Reading COCO: one JSON file, or one for each split."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ....errors import UsageError
from ...iterables import grouped, unique
from ...wording import short_list
from ..file_tree import FileTree
from ..folders import IMAGE_SUFFIXES, SPLIT_WORDS, split_named
from ..labels import Data, Instance, LabelledImage
from ..notes import Note, Notes
from ..outlines import box_around_rotated, compact
from ..split_lists import as_listed, read_lists
from .parsing import (
    CROWD_KEYS,
    has_keys,
    is_marked_as_crowd,
    parse_name,
    parse_numbers,
    parse_size,
    read_json,
    reading,
)

# A file of such a name is read even if it does not look like COCO, so that its error is named.
_COCO_NAME = re.compile(r'(instances_)?(train|val|valid|test)\d*|_annotations\.coco')
_CVAT_DEFAULT = 'instances_default.json'  # the images that are in no subset
_OWN_KEYS = {'id', 'image_id', 'category_id', 'bbox', 'segmentation', 'area', 'iscrowd', 'ignore'}
_SAMPLED_NAMES = 20  # by which the images' folder is found


def find_files(tree: FileTree) -> dict[Path, str | None]:
    """Return each COCO file's split, or None. One that names none is `train`, if no other is."""
    by_split = grouped(
        (split_named(file.name) or tree.split_of(file), file)
        for file in tree.with_suffix('.json')
        if len(tree.folders_of(file)) < 2
        and (_COCO_NAME.fullmatch(file.stem) or has_keys(file, 'images', 'categories'))
    )
    by_split.setdefault('train', by_split.get(None, []))
    splits: dict[Path, str | None] = {}
    for split in SPLIT_WORDS:
        files = by_split.get(split, [])
        files = [file for file in files if 'instances' in file.name] or files
        if len(files) == 1:
            splits[files[0]] = split
        elif len(files) > 1 and split != 'test':
            raise UsageError(
                f'there are several {split} files. Give one as --data: {short_list(files)}'
            )
    for file in chain(*by_split.values()):
        splits.setdefault(file, 'train' if file.name == _CVAT_DEFAULT else None)
    return splits


def read(tree: FileTree, files: dict[Path, str | None]) -> Data:
    """Return the labels of the files that `find_files` gave."""
    splits: dict[str, list[LabelledImage]] = {}
    folders: dict[str, Path] = {}
    classes: list[str] = []
    notes = Notes()
    for file, split in files.items():
        if split is None:
            notes.add('label files left out: they are in no split', file)
            continue
        with reading(file, 'COCO'):
            images, names = _parse(file)
        if split in splits:
            images = _further_images(tree, images, chain(*splits.values()))
            if not images:
                notes.add('label files left out: they are in no split', file)
                continue
        classes = unique([*classes, *names])
        folder = _image_folder(tree, file, split, images)
        folders[split] = Path(os.path.commonpath([folder, folders.get(split, folder)]))
        listed = [str(image.path) for image in images]
        paths = tree.resolve(listed, file, folder, split_named(file.name) or split)
        located = [replace(image, path=path) for image, path in zip(images, paths)]
        splits.setdefault(split, []).extend(located)

    used = {image.path for image in chain(*splits.values())}
    for folder in sorted({path.parent for path in used}):
        for path in sorted(folder.glob('[!.]*')):
            if path.suffix.lower() in IMAGE_SUFFIXES and path not in used:
                notes.add('images left out: no annotation file lists them', path)
    extras = (one.extra or {} for image in chain(*splits.values()) for one in image.instances)
    fields = unique(key for extra in extras for key, value in extra.items() if value)
    unused = [f'the field {key!r}' for key in fields if key not in (*CROWD_KEYS, 'attributes')]
    return Data(tree.root, 'COCO', splits, classes, tuple(notes), folders=folders, unused=unused)


def split_by_lists(tree: FileTree, data: Data) -> Data:
    """Return the data with its `train` divided, if lists such as `val.txt` name its images."""
    if 'train' not in data.splits or 'val' in data.splits:
        return data
    lists = {
        name: found
        for name, found in read_lists(tree).items()
        if name != 'test' or name not in data.splits
    }
    if not lists:
        return data
    images = {image.path: image for image in data.splits['train']}
    listed = as_listed({None: list(images)}, lists)
    splits = {name: [images[path] for path in paths] for name, paths in listed.items()}
    used = set(chain(*listed.values()))
    notes = [
        Note('images left out: they are in no split', one) for one in images if one not in used
    ]
    folders = {**dict.fromkeys(splits, data.folders['train']), **data.folders}
    if 'test' in data.splits:
        splits['test'] = list(data.splits['test'])
    return replace(data, splits=splits, folders=folders).with_notes(notes)


def _further_images(
    tree: FileTree, images: list[LabelledImage], already_read: Iterable[LabelledImage]
) -> list[LabelledImage]:
    """Return what a second file adds to a split, without its ids, which may clash."""
    if not (tree.root / 'images/default').is_dir():  # the splits may have been cut from this file
        names = {image.path.name for image in already_read}
        images = [image for image in images if image.path.name not in names]
    return [replace(image, id=None) for image in images]


def _parse(file: Path) -> tuple[list[LabelledImage], list[str]]:
    """Return the images, with their paths as the file has them, and the classes."""
    content = read_json(file, _compact_annotation)
    names: dict[str, str] = {}
    for category in content['categories']:
        name = parse_name(category['name'])
        if names.setdefault(_id(category['id']), name) != name:
            raise ValueError(f'two categories have the id {category["id"]}')

    images = {}
    for entry in content['images']:
        given_id, path = entry.pop('id'), Path(entry.pop('file_name').replace('\\', '/'))
        if _id(given_id) in images:
            raise ValueError(f'two images have the id {given_id}')
        size = parse_size(entry.pop('width', 0), entry.pop('height', 0))
        number = given_id if type(given_id) is int else None
        images[_id(given_id)] = LabelledImage(
            path, file, declared_size=size, id=number, extra=entry or None
        )

    instances: dict[str, list[Instance]] = {image_id: [] for image_id in images}
    for annotation in content.get('annotations') or ():
        if not isinstance(annotation, tuple):
            raise ValueError(f'an annotation lacks image_id or category_id: {annotation!s:.80}')
        image_id, instance = annotation
        if image_id not in images:
            raise UsageError(f'{file} has an annotation of the unlisted image {image_id}')
        if instance.name not in names:
            raise UsageError(f'{file} has an annotation of the unlisted category {instance.name}')
        instances[image_id].append(instance._replace(name=names[instance.name]))
    labelled = [replace(image, instances=tuple(instances[key])) for key, image in images.items()]
    return labelled, list(names.values())


def _compact_annotation(entry: dict) -> dict | tuple[str, Instance]:
    """Turn an annotation into its image's id and an instance that is named by its category's id.

    This runs as each dict is parsed, since a dict of floats takes three times the memory.
    """
    if 'image_id' not in entry or 'category_id' not in entry:
        return entry
    box = parse_numbers(entry['bbox'], 4, 'box') if entry.get('bbox') else None
    attributes = entry.get('attributes')  # CVAT's
    is_rotated = isinstance(attributes, dict) and attributes.get('rotation')
    if box and is_rotated and not entry.get('segmentation'):
        box = box_around_rotated(box, float(entry['attributes']['rotation']))
        entry['attributes']['rotation'] = 0
    return _id(entry['image_id']), Instance(
        name=_id(entry['category_id']),
        box=box,
        outline=compact(entry.get('segmentation')),
        area=float(entry.get('area') or 0),
        is_crowd=is_marked_as_crowd(entry),
        extra={key: value for key, value in entry.items() if key not in _OWN_KEYS} or None,
    )


def _id(given: object) -> str:
    """Return one id for 7, 7.0 and '7'."""
    if type(given) is float and given.is_integer():
        given = int(given)
    return str(given).strip()


def _image_folder(tree: FileTree, file: Path, split: str, images: list[LabelledImage]) -> Path:
    """Return the folder that the file's names start from: the one in which most are found."""
    split = split_named(file.name) or split  # a file that is given alone may be of any split
    root, names = tree.root, (file.stem.removeprefix('instances_'), *SPLIT_WORDS[split])
    candidates = [parent / name for name in names for parent in (root / 'images', root)]
    candidates += [file.parent / 'images', file.parent, root / 'images', root]

    def fit(folder: Path) -> tuple[int, bool]:
        found = sum(os.path.isfile(folder / image.path) for image in images[:_SAMPLED_NAMES])
        return found, folder.is_dir()

    return max(candidates, key=fit)
