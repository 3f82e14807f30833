"""Folders of images, with a PNG of class numbers for each."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mmengine.logging import print_log
from PIL import Image

from ...errors import UsageError
from ...files import replacing
from .folders import SPLITS, image_size, images_in, some

IGNORED = 255
_IMAGE_FOLDERS = ('images', 'img_dir')
_MASK_FOLDERS = ('labels', 'masks', 'annotations', 'ann_dir')


@dataclass
class Split:
    images: Path
    masks: Path


def find_splits(root: Path) -> dict[str, Split]:
    def first(kinds: Sequence[str], split: str) -> Path | None:
        folders = (
            folder
            for name in SPLITS[split]
            for kind in kinds
            for folder in (root / kind / name, root / name / kind)
        )
        return next((folder for folder in folders if folder.is_dir()), None)

    splits = {}
    for split in SPLITS:
        images, masks = first(_IMAGE_FOLDERS, split), first(_MASK_FOLDERS, split)
        if images and masks:
            splits[split] = Split(images, masks)
        elif split != 'test':
            raise UsageError(
                f'{root} has no {split} split for a segmenter: expected images/{split} '
                f'beside labels/{split} or masks/{split}'
            )
    return splits


def write_list(split: Split, classes: Sequence[str], path: Path) -> str:
    """Check every pair, list the images' stems in `path`, and return their suffix."""
    images = images_in(split.images)
    suffixes = sorted({image.suffix for image in images})
    if len(suffixes) != 1:
        found = (
            f'mixes {some(suffixes)} files, and mmseg reads one kind' if images else 'has no images'
        )
        raise UsageError(f'{split.images} {found}')
    stems = [str(image.relative_to(split.images).with_suffix('')) for image in images]
    check_masks(zip(images, (split.masks / f'{stem}.png' for stem in stems)), classes, split.masks)
    with replacing(path) as partial:
        partial.write_text(''.join(f'{stem}\n' for stem in stems), 'utf-8')
    return suffixes[0]


def check_masks(pairs: Iterable[tuple[Path, Path]], classes: Sequence[str], folder: Path) -> None:
    seen: set[int] = set()
    for image, mask in pairs:
        values = _values(image, mask)
        if beyond := sorted(values - {IGNORED, *range(len(classes))}):
            raise UsageError(
                f'{mask} has the values {some(beyond)}, but the {len(classes)} classes '
                f'({some(classes)}) are numbered from 0 to {len(classes) - 1}. '
                'The background is a class too'
            )
        seen |= values
    absent = [name for number, name in enumerate(classes) if number not in seen]
    if len(seen - {IGNORED}) < 2:
        raise UsageError(
            f'the masks in {folder} have only the values {sorted(seen)}, so there is nothing to '
            f'learn or score. Classes are numbered from 0, and {IGNORED} means "ignore"'
        )
    if absent:
        print_log(f'no mask in {folder} has the classes {some(absent)}', 'current', logging.WARNING)


def _values(image: Path, mask: Path) -> set[int]:
    if not mask.exists():
        raise UsageError(f'the image {image} has no mask {mask}')
    if image_size(mask) != image_size(image):
        raise UsageError(
            f'{mask} is {image_size(mask)} in size, but {image} is {image_size(image)}'
        )
    with Image.open(mask) as opened:
        if len(opened.getbands()) > 1:
            raise UsageError(
                f'{mask} is an {opened.mode} picture, but a mask needs one class number for each '
                'pixel: save it in greyscale or with a palette'
            )
        try:
            return set(np.flatnonzero(np.bincount(np.asarray(opened).ravel())).tolist())
        except OSError as error:
            raise UsageError(f'{mask} cannot be read: {error}') from error
