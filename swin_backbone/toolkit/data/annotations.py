"""The files that `--data` makes for a run: clean COCO files, or lists of images and label maps.

mmdet numbers COCO classes in the file's order but names them in the config's, and skips without
a word what it does not match. A file written here has the user's classes, in the user's order.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...errors import UsageError
from .file_tree import GENERATED
from .holdout import names_of
from .labels import Data, Item
from .masks import label_map
from .outlines import as_json
from .scanning import in_parallel


@dataclass
class Annotations:
    """A folder of labels that mmdet or mmseg reads rightly."""

    folder: Path
    datasets: dict[str, dict[str, Any]] = field(default_factory=dict)  # each split's settings
    fingerprint: dict[str, str] = field(default_factory=dict)  # of each split's names and labels


def write_annotations(data: Data, folder: Path) -> Annotations:
    """Write every split into `folder`, which is empty, and ours alone."""
    written, write = Annotations(folder), _write_maps if data.task == 'semantic' else _write_coco
    try:
        (folder / GENERATED).touch()
        for split in data.splits:
            written.datasets[split], written.fingerprint[split] = write(data, split, folder)
    except OSError as error:
        raise UsageError(
            f'the labels cannot be written to {folder} ({error.strerror}). Set TMPDIR to another'
        ) from error
    return written


def _write_coco(data: Data, split: str, folder: Path) -> tuple[dict[str, Any], str]:
    file, digest = folder / f'{split}.json', hashlib.sha256()
    with file.open('wb') as stream:
        for piece in map(str.encode, _coco(data, split)):
            stream.write(piece)
            digest.update(piece)
    prefix = dict(img=str(data.folders[split]))
    return dict(ann_file=str(file), data_prefix=prefix), digest.hexdigest()


def _write_maps(data: Data, split: str, folder: Path) -> tuple[dict[str, Any], str]:
    """List the stems that mmseg joins to two folders. Masks that it would misread are redrawn."""

    def redraw(pair: tuple[str, Item]) -> None:
        name, item = pair
        if os.pardir in Path(name).parts:
            raise UsageError(f'the image {item.path} is outside {data.folders[split]}')
        (file := folder / f'{split}/{name}.png').parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(cv2.imencode('.png', label_map(data, item))[1].tobytes())

    items, names = data.splits[split], names_of(data, split)
    suffix, settings = items[0].path.suffix, dict[str, Any]()
    lines = [name.removesuffix(suffix) for name in names]
    if masks := _folder_for_mmseg(data, items, lines):
        if (mask_suffix := items[0].source.suffix) != '.png':
            settings['seg_map_suffix'] = mask_suffix
    else:
        masks, suffix, lines = folder / split, '', [f'./{name}' for name in names]
        in_parallel(redraw, list(zip(names, items)), 'Writing labels')
    (file := folder / f'{split}.txt').write_bytes(''.join(f'{line}\n' for line in lines).encode())
    prefixes = dict(img_path=str(data.folders[split]), seg_map_path=str(masks))
    settings = dict(ann_file=str(file), img_suffix=suffix, data_prefix=prefixes, **settings)
    labels = [(i.mask_checksum, [(s.name, s.box) for s in i.shapes]) for i in items]
    return settings, hashlib.sha256(ascii((names, labels, data.classes)).encode()).hexdigest()


def _folder_for_mmseg(data: Data, items: list[Item], stems: list[str]) -> Path | None:
    """Return that of the user's masks, if mmseg finds them all there and reads them rightly."""
    first = items[0]
    if not first.mask or np.any(data.mask_lookup != np.arange(256)):
        return None
    folder = Path(str(first.mask).removesuffix(stems[0] + first.mask.suffix))
    fits = all(
        item.is_stock_mask
        and (item.path.suffix, stem) == (first.path.suffix, stem.strip())
        and item.mask == folder / (stem + first.mask.suffix)
        for item, stem in zip(items, stems)
    )
    return folder if fits else None


def _coco(data: Data, split: str) -> Iterator[str]:
    """Yield the file in pieces, so that only one image's annotations are objects at a time."""
    items = data.splits[split]
    ids: list[Any] = [item.id for item in items]
    ids = list(range(1, len(ids) + 1)) if None in ids else ids  # pycocotools needs numbers
    categories = {name: number for number, name in enumerate(data.classes, 1)}
    images = [
        dict(item.extra or {}, id=number, file_name=name, width=item.size[0], height=item.size[1])
        for item, number, name in zip(items, ids, names_of(data, split))
    ]
    named = [dict(id=number, name=name) for name, number in categories.items()]
    yield json.dumps(dict(info={}, categories=named, images=images))[:-1] + ', "annotations": ['
    count = 0
    for item, image in zip(items, ids):
        annotations = [
            dict(
                shape.extra or {},
                id=number,
                image_id=image,
                category_id=categories[shape.name],
                bbox=shape.box,
                area=shape.area,
                iscrowd=int(shape.is_crowd),
                **dict(segmentation=as_json(shape.outline)) if shape.outline else {},
            )
            for number, shape in enumerate(item.shapes, count + 1)
        ]
        if annotations:
            yield ',' * bool(count) + json.dumps(annotations, separators=(',', ':'))[1:-1]
        count += len(annotations)
    yield ']}'
