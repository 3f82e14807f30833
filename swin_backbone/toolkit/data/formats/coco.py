"""COCO: one JSON file, or one for each split."""

from __future__ import annotations

import os
import re
from itertools import chain
from pathlib import Path

from ....errors import UsageError
from ..file_tree import Tree, grouped
from ..folders import IMAGE_SUFFIXES, SPLITS, some, split_named
from ..labels import Data, Item, Notes, Shape
from ..outlines import compact, turned
from .parsing import flag, has_keys, json_of, numbers, reading, stated_size

# A file of such a name is read even if it does not look like COCO, so that its fault is named.
_USUAL_NAME = re.compile(r'(instances_)?(train|val|valid|test)\d*|_annotations\.coco')
_USUAL = {'id', 'image_id', 'category_id', 'bbox', 'segmentation', 'area', 'iscrowd', 'ignore'}


def find(tree: Tree) -> dict[Path, str | None]:
    """Return each file's split, or None. One that names none is `train`, if there is no other."""
    named = grouped(
        (split_named(file.name) or tree.split_of(file), file)
        for file in tree.with_suffix('.json')
        if len(tree.folders_of(file)) < 2
        and (_USUAL_NAME.fullmatch(file.stem) or has_keys(file, 'images', 'categories'))
    )
    named.setdefault('train', named.get(None, []))
    found: dict[Path, str | None] = {}
    for split in filter(named.get, SPLITS):
        files = [file for file in named[split] if 'instances' in file.name] or named[split]
        if len(files) == 1:
            found[files[0]] = split
        elif split != 'test':
            raise UsageError(f'there are several {split} files. Give one as --data: {some(files)}')
    for file in chain(*named.values()):  # CVAT calls the images that are in no subset "default"
        found.setdefault(file, 'train' if file.name == 'instances_default.json' else None)
    return found


def read(tree: Tree, files: dict[Path, str | None]) -> Data:
    data = Data(tree.root, 'COCO', {}, [], Notes())
    for file, split in files.items():
        with reading(file, 'COCO'):
            items, classes = _parse(file) if split else ([], [])
        if split in data.splits and not (tree.root / 'images/default').is_dir():
            known = {item.path.name for item in data.items}  # the splits may have been cut from it
            items = [item for item in items if item.path.name not in known]
        if not split or (split in data.splits and not items):
            data.notes.add('label files left out: they are in no split', file)
            continue
        data.classes = list(dict.fromkeys([*data.classes, *classes]))
        folder = _locate(tree, file, split, items)
        data.folders[split] = Path(os.path.commonpath([folder, data.folders.get(split, folder)]))
        if split in data.splits:
            items[0].id = None  # two files' ids may clash, and then all are numbered anew
        data.splits.setdefault(split, []).extend(items)
    used = {item.path for item in data.items}
    for folder in sorted({path.parent for path in used}):
        for path in sorted(folder.glob('[!.]*')):
            is_unused = path.suffix.lower() in IMAGE_SUFFIXES and path not in used
            data.notes.add('images left out: no annotation file lists them', path, is_unused)
    return data


def _parse(file: Path) -> tuple[list[Item], list[str]]:
    content = json_of(file, _shape)
    names: dict[str, str] = {}
    for category in content['categories']:
        name = str(category['name']).strip()
        if names.setdefault(_id(category['id']), name) != name:
            raise ValueError(f'two categories have the id {category["id"]}')
    items = {}
    for image in content['images']:
        given, name = image.pop('id'), image.pop('file_name').replace('\\', '/')
        if _id(given) in items:
            raise ValueError(f'two images have the id {given}')
        size = stated_size(image.pop('width', 0), image.pop('height', 0))
        number = given if type(given) is int else None
        items[_id(given)] = Item(Path(name), file, [], size, id=number, extra=image or None)
    for annotation in content.get('annotations') or ():
        if not isinstance(annotation, tuple):
            raise ValueError(f'an annotation lacks image_id or category_id: {annotation!s:.80}')
        image, shape = annotation
        if image not in items or shape.name not in names:
            unlisted = f'category {shape.name}' if image in items else f'image {image}'
            raise UsageError(f'{file} has an annotation of the unlisted {unlisted}')
        shape.name = names[shape.name]
        items[image].shapes.append(shape)
    return list(items.values()), list(names.values())


def _shape(entry: dict) -> dict | tuple[str, Shape]:
    """Shrink an annotation as soon as it is parsed: a dict of floats is thrice the size."""
    if 'image_id' not in entry or 'category_id' not in entry:
        return entry
    box, about = entry.get('bbox') and numbers(entry['bbox'], 4, 'box'), entry.get('attributes')
    if box and isinstance(about, dict) and about.get('rotation') and not entry.get('segmentation'):
        box, about['rotation'] = turned(box, float(about['rotation'])), 0  # CVAT's
    return _id(entry['image_id']), Shape(
        name=_id(entry['category_id']),
        box=box or None,
        outline=compact(entry.get('segmentation')),
        area=float(entry.get('area') or 0),
        is_crowd=flag(entry.get('iscrowd')) or flag(entry.get('ignore')),
        extra=None if entry.keys() <= _USUAL else {k: entry[k] for k in entry if k not in _USUAL},
    )


def _id(given: object) -> str:
    """Return one id for 7, 7.0 and '7'."""
    return str(int(given) if type(given) is float and given.is_integer() else given).strip()


def _locate(tree: Tree, file: Path, split: str, items: list[Item]) -> Path:
    """Give each item its whole path, and return the folder that the names start from."""
    split = split_named(file.name) or split  # a file given alone may be of any split
    root, own_names = tree.root, (file.stem.removeprefix('instances_'), *SPLITS[split])
    folders = [parent / name for name in own_names for parent in (root / 'images', root)]
    folders += [file.parent / 'images', file.parent, root / 'images', root]
    sample = [item.path for item in items[:20]]
    folder = max(folders, key=lambda f: (sum(os.path.isfile(f / n) for n in sample), f.is_dir()))
    for item, path in zip(items, tree.resolve([str(i.path) for i in items], file, folder, split)):
        item.path = path
    return folder
