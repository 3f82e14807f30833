"""The files that `--data` makes for a run: clean COCO files, or lists of images and label maps.

mmdet numbers COCO classes in the file's order but names them in the config's, and skips without
a word what it does not match. A file written here has the user's classes, in the user's order.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...errors import UsageError
from ...files import replacing
from .holdout import names_of
from .labels import Data, Item
from .masks import label_map
from .outlines import as_json
from .survey import in_parallel
from .tree import GENERATED


@dataclass
class Prepared:
    """What a config that points at `output` still needs there."""

    output: Path
    inputs: list[Path] = field(default_factory=list)
    fingerprint: dict[str, str] = field(default_factory=dict)  # of each split's names and labels
    files: dict[str, Callable[[], bytes | bytearray]] = field(default_factory=dict)

    def write(self, folder: Path | None = None) -> None:
        folder = folder or self.output
        inputs = {path.resolve() for path in self.inputs}
        for name in self.files:
            if (file := (folder / name).resolve()) in inputs or (
                file.exists() and file.parent in inputs
            ):
                raise UsageError(f'{file} is part of the data. Choose another --work-dir')

        def save(name: str) -> None:
            with replacing(folder / name) as partial:
                partial.write_bytes(self.files[name]())

        try:
            if self.files and not (folder.is_dir() and any(folder.iterdir())):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / GENERATED).touch()
            list(in_parallel(save, list(self.files), 'Writing labels'))
        except OSError as error:
            raise UsageError(
                f'{error.filename or folder} cannot be written: {error.strerror}'
            ) from error
        self.files = {}  # they may be large, and training is about to start

    def add(self, data: Data, split: str) -> dict[str, Any]:
        """Returns the settings of a data set that reads the split."""
        items = data.splits[split]
        sources = {item.source for item in items}
        sources = (
            sources if len(sources) == 1 else {path.parent for path in sources if path != data.path}
        )
        self.inputs = sorted({*self.inputs, *sources, *(item.path.parent for item in items)})
        return (self._add_maps if data.task == 'semantic' else self._add_coco)(data, split)

    def _add_coco(self, data: Data, split: str) -> dict[str, Any]:
        content = bytearray()
        for text in _coco(data, split):
            content += text.encode()
        self.files[f'{split}.json'] = lambda: content
        self.fingerprint[split] = hashlib.sha256(content).hexdigest()
        file, folder = self.output / f'{split}.json', data.folders[split]
        return dict(ann_file=str(file), data_prefix=dict(img=str(folder)))

    def _add_maps(self, data: Data, split: str) -> dict[str, Any]:
        """mmseg joins one stem to two folders and suffixes. Other masks are written out again."""
        items, names = data.splits[split], names_of(data, split)
        labels = [(i.mask_checksum, [(s.name, s.box) for s in i.shapes]) for i in items]
        self.fingerprint[split] = hashlib.sha256(
            ascii((names, labels, data.classes)).encode()
        ).hexdigest()
        suffix, settings = items[0].path.suffix, {}
        lines = [name.removesuffix(suffix) for name in names]
        if masks := _folder_for_mmseg(data, items, lines):
            if (mask_suffix := items[0].source.suffix) != '.png':
                settings['seg_map_suffix'] = mask_suffix
        else:
            masks, suffix, lines = self.output / split, '', [f'./{name}' for name in names]
            for name, item in zip(names, items):
                if os.pardir in Path(name).parts:
                    raise UsageError(f'the image {item.path} is outside {data.folders[split]}')
                self.files[f'{split}/{name}.png'] = partial(_png, data, item)
        self.files[f'{split}.txt'] = lambda: ''.join(f'{line}\n' for line in lines).encode()
        prefixes = dict(img_path=str(data.folders[split]), seg_map_path=str(masks))
        file = self.output / f'{split}.txt'
        return dict(ann_file=str(file), img_suffix=suffix, data_prefix=prefixes, **settings)


def _folder_for_mmseg(data: Data, items: list[Item], stems: list[str]) -> Path | None:
    """That of the user's masks, if mmseg finds them all there and reads them rightly."""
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


def _png(data: Data, item: Item) -> bytes:
    return cv2.imencode('.png', label_map(data, item))[1].tobytes()


def _coco(data: Data, split: str) -> Iterator[str]:
    """In pieces, so that only one image's annotations are Python objects at a time."""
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
