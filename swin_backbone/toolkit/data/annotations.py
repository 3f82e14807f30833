"""Writing the labels of `--data` for a run: clean COCO files, or lists of images and masks.

mmdet numbers COCO classes in the file's order but names them in the config's, and silently skips
what it does not match. A file written here has the user's classes, in the user's order.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2

from ...errors import UsageError
from .file_tree import GENERATED
from .holdout import image_names
from .labels import Data, Instance, LabelledImage
from .masks import label_map
from .outlines import as_json
from .parallel import in_parallel


@dataclass(frozen=True)
class AnnotationFiles:
    """A folder of labels that mmdet or mmseg reads correctly."""

    folder: Path
    datasets: Mapping[str, dict[str, Any]]  # for each split, the settings that read its files
    fingerprint: Mapping[str, str]  # for each split, a digest of its names and labels


def write_annotations(data: Data, folder: Path) -> AnnotationFiles:
    """Write every split into `folder`, which must be empty."""
    write_split = _write_masks if data.task == 'semantic' else _write_coco
    datasets, fingerprint = {}, {}
    try:
        (folder / GENERATED).touch()
        for split in data.splits:
            datasets[split], fingerprint[split] = write_split(data, split, folder)
    except OSError as error:
        raise UsageError(
            f'the labels cannot be written to {folder} ({error.strerror}). '
            'Set TMPDIR to another folder'
        ) from error
    return AnnotationFiles(folder, datasets, fingerprint)


def _write_coco(data: Data, split: str, folder: Path) -> tuple[dict[str, Any], str]:
    file = folder / f'{split}.json'
    digest = hashlib.sha256()
    with file.open('wb') as stream:
        for piece in map(str.encode, _coco_text(data, split)):
            stream.write(piece)
            digest.update(piece)
    settings = dict(ann_file=str(file), data_prefix=dict(img=str(data.folders[split])))
    return settings, digest.hexdigest()


def _coco_text(data: Data, split: str) -> Iterator[str]:
    """Yield the file in pieces, so that only one image's annotations are dicts at a time."""
    images = data.splits[split]
    image_ids = [image.id for image in images]
    if None in image_ids:  # pycocotools needs numbers
        image_ids = list(range(1, len(images) + 1))
    category_ids = {name: number for number, name in enumerate(data.classes, 1)}

    categories = [dict(id=number, name=name) for name, number in category_ids.items()]
    entries = [
        dict(image.extra or {}, id=id, file_name=name, width=image.size[0], height=image.size[1])
        for image, id, name in zip(images, image_ids, image_names(data, split))
    ]
    yield json.dumps(dict(info={}, categories=categories, images=entries)).removesuffix('}')
    yield ', "annotations": ['
    written = 0
    for image, image_id in zip(images, image_ids):
        if not image.instances:
            continue
        annotations = [
            _coco_annotation(instance, number, image_id, category_ids[instance.name])
            for number, instance in enumerate(image.instances, written + 1)
        ]
        if written:
            yield ','
        yield json.dumps(annotations, separators=(',', ':'))[1:-1]
        written += len(annotations)
    yield ']}'


def _coco_annotation(
    instance: Instance, number: int, image_id: int | None, category_id: int
) -> dict[str, Any]:
    annotation = dict(
        instance.extra or {},
        id=number,
        image_id=image_id,
        category_id=category_id,
        bbox=instance.box,
        area=instance.area,
        iscrowd=int(instance.is_crowd),
    )
    if instance.outline:
        annotation['segmentation'] = as_json(instance.outline)
    return annotation


def _write_masks(data: Data, split: str, folder: Path) -> tuple[dict[str, Any], str]:
    """List the stems that mmseg joins to two folders. Masks that it would misread are rewritten."""
    images, names = data.splits[split], image_names(data, split)
    image_suffix, mask_suffix = images[0].path.suffix, images[0].label_file.suffix
    stems = [name.removesuffix(image_suffix) for name in names]
    mask_folder = _users_mask_folder(images, stems)
    if mask_folder is None:
        mask_folder, image_suffix, mask_suffix = folder / split, '', '.png'
        stems = [f'./{name}' for name in names]
        _rewrite_masks(data, split, mask_folder)

    file = folder / f'{split}.txt'
    file.write_bytes(''.join(f'{stem}\n' for stem in stems).encode())
    prefixes = dict(img_path=str(data.folders[split]), seg_map_path=str(mask_folder))
    settings = dict(ann_file=str(file), img_suffix=image_suffix, data_prefix=prefixes)
    if mask_suffix != '.png':
        settings['seg_map_suffix'] = mask_suffix

    # Stored runs hold the digest of exactly this text.
    labels = [
        (image.mask.checksum if image.mask else 0, [(one.name, one.box) for one in image.instances])
        for image in images
    ]
    text = ascii((names, labels, list(data.classes)))
    return settings, hashlib.sha256(text.encode()).hexdigest()


def _users_mask_folder(images: Sequence[LabelledImage], stems: list[str]) -> Path | None:
    """Return the folder of the user's masks, if mmseg finds them all and reads them correctly."""
    first = images[0]
    if first.mask is None:
        return None
    suffix = first.mask.path.suffix
    folder = Path(str(first.mask.path).removesuffix(stems[0] + suffix))
    for image, stem in zip(images, stems):
        mask = image.mask
        if mask is None or not mask.is_plain or mask.lookup is not None:
            return None
        is_image_found = image.path.suffix == first.path.suffix and stem == stem.strip()
        if not is_image_found or mask.path != folder / (stem + suffix):
            return None
    return folder


def _rewrite_masks(data: Data, split: str, folder: Path) -> None:
    def write(named_image: tuple[str, LabelledImage]) -> None:
        name, image = named_image
        if os.pardir in Path(name).parts:
            raise UsageError(f'the image {image.path} is outside {data.folders[split]}')
        file = folder / f'{name}.png'
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(cv2.imencode('.png', label_map(data, image))[1].tobytes())

    in_parallel(write, list(zip(image_names(data, split), data.splits[split])), 'Writing labels')
