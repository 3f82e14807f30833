"""Holding out a validation split from data that has none. The same names give the same split."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace

from .copies import photo_of
from .images import checksum
from .labels import Data

_SEED = 0  # not the run's, so that runs with other seeds are validated on the same images
_SHARE = 0.2
_MOST_PHOTOS = 5000
_COPIES_KEPT_TOGETHER = '+'  # ends the digest of data that has copies, from format version 3 on


def image_names(data: Data, split: str) -> list[str]:
    """Return the paths of the split's images, relative to its folder."""
    prefix = os.path.join(data.folders[split], '')
    paths = (str(image.path) for image in data.splits[split])
    return [
        path.removeprefix(prefix) if path.startswith(prefix) else os.path.relpath(path, prefix)
        for path in paths  # `relpath` alone is slow
    ]


def recorded_digest(data: Data, held_out_from: str | None) -> str | None:
    """Return the digest in a run's `held_out_from` that is this data's, if there is one."""
    if 'train' not in data.splits:
        return None
    own = _digest_of_names(data)
    digests = (held_out_from or '').split()
    return next((one for one in digests if one.removesuffix(_COPIES_KEPT_TOGETHER) == own), None)


def hold_out(data: Data, recorded: str | None) -> Data:
    """Return the data with a fifth of its photos in `val`, or unchanged if it can spare none.

    Args:
        recorded: The data's `recorded_digest`. Copies of a photo stay on one side, unless this
            shows that the run began without that rule.
    """
    images, digest = data.splits['train'], _digest_of_names(data)
    if recorded == digest:
        photos: list[Hashable] = [image.path for image in images]
    else:
        photos = [photo_of(image) for image in images]

    draws = [checksum(os.fsencode(f'{_SEED} {name}')) for name in image_names(data, 'train')]
    classes_of_photo: dict[Hashable, set[str]] = {}
    for index in sorted(range(len(images)), key=lambda index: draws[index]):
        classes_of_photo.setdefault(photos[index], set()).update(data.classes_in(images[index]))
    chosen = _choose_photos(classes_of_photo)
    if not any(classes_of_photo[photo] for photo in chosen):
        return data

    train = [image for image, photo in zip(images, photos) if photo not in chosen]
    val = [image for image, photo in zip(images, photos) if photo in chosen]
    others = {name: split for name, split in data.splits.items() if name != 'train'}
    if len(classes_of_photo) < len({image.path for image in images}):
        digest += _COPIES_KEPT_TOGETHER
    return replace(
        data,
        splits=dict(train=train, val=val, **others),
        folders=dict(data.folders, val=data.folders['train']),
        held_out_from=digest,
    )


def _choose_photos(classes_of_photo: Mapping[Hashable, set[str]]) -> set[Hashable]:
    """Take photos in their order, first one for each class. Each class keeps one for training."""
    wanted = min(max(round(_SHARE * len(classes_of_photo)), 1), _MOST_PHOTOS)
    left_to_train = Counter(name for names in classes_of_photo.values() for name in names)
    chosen: set[Hashable] = set()
    covered: set[str] = set()
    for needs_new_class in (True, False):
        for photo, names in classes_of_photo.items():
            if len(chosen) == wanted:
                return chosen
            if photo in chosen or (needs_new_class and names <= covered):
                continue
            if all(left_to_train[name] > 1 for name in names):
                chosen.add(photo)
                covered |= names
                left_to_train.subtract(names)
    return chosen


def _digest_of_names(data: Data) -> str:
    """Return a digest of the training images' names, by which a run recognises its data."""
    return checksum(os.fsencode('\n'.join(sorted(image_names(data, 'train')))))
