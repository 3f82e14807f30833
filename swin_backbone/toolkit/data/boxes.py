"""COCO and Pascal VOC folders, read into one form and written as clean COCO files.

mmdet numbers COCO classes in the file's order but names them in the config's, and skips without
a word what it does not match. A file written here has the user's classes, in the user's order.
"""

from __future__ import annotations

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mmengine.logging import print_log

from ...errors import UsageError
from ...files import replacing
from .folders import SPLITS, image_size, images_in, some


@dataclass
class Split:
    source: Path
    folder: Path  # that the images' file names start from
    images: list[dict[str, Any]]
    annotations: list[dict[str, Any]]  # as in COCO, with a 'name' for the category
    classes: list[str]


def read_splits(root: Path) -> dict[str, Split]:
    is_voc = (root / 'ImageSets/Main').is_dir()
    files = {split: (_voc_list if is_voc else _coco_file)(root, split) for split in SPLITS}
    for split in ('train', 'val'):
        if files[split] is None:
            raise UsageError(
                f'{root} has no {split} annotations for a detector: expected COCO ({split}.json, '
                f'annotations/instances_{split}*.json or {split}/*.json) or Pascal VOC '
                f'(ImageSets/Main/{split}.txt)'
            )
    read = _read_voc if is_voc else _read_coco
    return {split: read(root, file, split) for split, file in files.items() if file}


def write_coco(split: Split, classes: Sequence[str], path: Path) -> list[dict[str, Any]]:
    """Check the images, keep the usable boxes of `classes`, and return those."""
    sizes = {}
    for image in split.images:
        size = sizes[image['id']] = image_size(split.folder / image['file_name'])
        stated = (image.get('width') or size[0], image.get('height') or size[1])
        if stated != size:
            raise UsageError(
                f'{split.source} gives {image["file_name"]} the size {stated}, but it is {size}'
            )
        image['width'], image['height'] = size

    ids = {name: number for number, name in enumerate(classes, 1)}
    kept: list[dict[str, Any]] = []
    skipped: Counter[str] = Counter()
    for annotation in split.annotations:
        if annotation['image_id'] not in sizes:
            raise UsageError(
                f'{split.source} annotates the unlisted image {annotation["image_id"]!r}'
            )
        (x, y, w, h), (width, height) = annotation['bbox'], sizes[annotation['image_id']]
        if annotation['name'] not in ids:
            skipped[f'of the unlisted class {annotation["name"]!r}'] += 1
        elif min(w, h) < 1 or min(x + w, width) <= max(x, 0) or min(y + h, height) <= max(y, 0):
            skipped['under a pixel in size, or outside the image'] += 1
        else:
            numbers = dict(id=len(kept) + 1, category_id=ids[annotation['name']])
            kept.append({**annotation, **numbers, 'area': annotation.get('area') or w * h})
    reasons = ', '.join(f'{count} {reason}' for reason, count in skipped.items())
    if split.annotations and not kept:
        raise UsageError(f'{split.source} has no usable box: {reasons}')
    if kept and all(item['iscrowd'] or item.get('ignore') for item in kept):
        raise UsageError(
            f'{split.source} marks every box as iscrowd, ignore or difficult, and such boxes are '
            'neither learned nor scored. Set that to 0 for single objects'
        )
    if skipped:
        print_log(f'{split.source}: boxes left out: {reasons}', 'current', logging.WARNING)

    categories = [dict(id=number, name=name) for name, number in ids.items()]
    with replacing(path) as partial:
        content = dict(info={}, images=split.images, annotations=kept, categories=categories)
        partial.write_text(json.dumps(content))
    return kept


def _coco_file(root: Path, split: str) -> Path | None:
    named = re.compile(rf'(?<![a-z])({"|".join(SPLITS[split])})(?![a-z])', re.IGNORECASE)
    files = [
        file
        for file in sorted([*root.glob('*.json'), *root.glob('*/*.json')])
        if named.search(str(file.relative_to(root))) and not file.name.startswith('.')
    ]
    files = [file for file in files if 'instances' in file.name] or files
    if len(files) > 1 and split != 'test':
        raise UsageError(f'{root} has several {split} annotation files: {some(files)}')
    return files[0] if len(files) == 1 else None


def _read_coco(root: Path, file: Path, split: str) -> Split:
    try:
        content = json.loads(file.read_bytes())
        names = {
            category['id']: str(category['name']).strip() for category in content['categories']
        }
        numbers = {image['id']: number for number, image in enumerate(content['images'], 1)}
        if len(numbers) < len(content['images']):
            raise ValueError('two images have the same id')
        if all(isinstance(given, int) for given in numbers):  # pycocotools needs numbers
            numbers = {given: given for given in numbers}
        images = [
            {
                **image,
                **{side: int(image.get(side) or 0) for side in ('width', 'height')},
                'id': numbers[image['id']],
                'file_name': image['file_name'].replace('\\', '/'),
            }
            for image in content['images']
        ]
        annotations = [
            {
                **annotation,
                'image_id': numbers[annotation['image_id']],
                'name': names[annotation['category_id']],
                'bbox': _four_numbers(annotation['bbox']),
                'area': float(annotation.get('area') or 0),
                **{key: _flag(annotation.get(key)) for key in ('iscrowd', 'ignore')},
            }
            for annotation in content.get('annotations', [])
        ]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UsageError(f'{file} is not in COCO format: {_cause(error)}') from error

    own_names = (file.stem.removeprefix('instances_'), *SPLITS[split])
    folders = [parent / name for name in own_names for parent in (root / 'images', root)]
    folders += [file.parent / 'images', file.parent, root / 'images', root]
    sample = [image['file_name'] for image in images[:20]]
    folder = max(folders, key=lambda f: (sum((f / name).is_file() for name in sample), f.is_dir()))
    return Split(file, folder, images, annotations, list(dict.fromkeys(names.values())))


def _voc_list(root: Path, split: str) -> Path | None:
    files = (root / f'ImageSets/Main/{name}.txt' for name in SPLITS[split])
    return next((file for file in files if file.is_file()), None)


def _read_voc(root: Path, file: Path, split: str) -> Split:
    folder = root / 'JPEGImages'
    found = {
        str(path.relative_to(folder).with_suffix('')): path.suffix for path in images_in(folder)
    }
    lines = file.read_text('utf-8-sig', 'replace').splitlines()
    images, annotations = [], []
    for number, stem in enumerate(filter(None, map(str.strip, lines)), 1):
        if stem not in found:
            raise UsageError(f'{file} lists {stem!r}, but {folder} has no such image')
        xml = root / 'Annotations' / f'{stem}.xml'
        try:
            tree = ElementTree.parse(xml)
            size = {
                side: int(float(tree.findtext(f'size/{side}') or 0)) for side in ('width', 'height')
            }
            annotations += [_voc_box(item, number) for item in tree.findall('object')]
        except FileNotFoundError:
            raise UsageError(f'{file} lists {stem!r}, but {xml} does not exist') from None
        except (ElementTree.ParseError, ValueError, KeyError) as error:
            raise UsageError(f'{xml} is not in Pascal VOC format: {_cause(error)}') from error
        images.append(dict(id=number, file_name=stem + found[stem], **size))
    return Split(file, folder, images, annotations, sorted({a['name'] for a in annotations}))


def _voc_box(item: ElementTree.Element, image: int) -> dict[str, Any]:
    def text(tag: str) -> str:
        value = item.findtext(tag)
        if value is None:
            raise KeyError(tag)
        return value.strip()

    corners = [text(f'bndbox/{tag}') for tag in ('xmin', 'ymin', 'xmax', 'ymax')]
    left, top, right, bottom = _four_numbers(corners)
    return dict(
        image_id=image,
        name=text('name'),
        bbox=[left - 1, top - 1, right - left, bottom - top],  # VOC counts pixels from 1
        iscrowd=_flag(item.findtext('difficult')),
    )


def _flag(value: Any) -> int:
    """mmdet would take the text '0' for true, and ignore the box."""
    return int(str(value).strip().lower() in ('1', '1.0', 'true'))


def _four_numbers(values: Sequence[Any]) -> list[float]:
    numbers = [float(value) for value in values]
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise ValueError(f'{values} is no box')
    return numbers


def _cause(error: Exception) -> str:
    return f'it needs {error} and does not define it' if isinstance(error, KeyError) else str(error)
