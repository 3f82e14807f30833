"""Finding copies of one photo, which make metrics too high if they lie in two splits."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from dataclasses import replace

from .images import checksum, read_bytes
from .labels import Data, LabelledImage
from .notes import Notes


def photo_of(image: LabelledImage) -> Hashable:
    """Return what copies share: their bytes, or the start of Roboflow's `NAME.rf.HASH.jpg`."""
    if '.rf.' in image.path.name:
        return image.path.name.rpartition('.rf.')[0]
    return image.checksum or image.path


def with_copies_counted(data: Data, trained: Sequence[LabelledImage]) -> Data:
    """Return the data with a count of the copies of `trained` images in `val` and in `test`."""
    evaluated = {name: images for name, images in data.splits.items() if name != 'train'}
    file_sizes = {
        os.path.getsize(image.path)
        for images in evaluated.values()
        for image in images
        if image.checksum
    }
    trained_photos = {photo_of(_with_checksum(image, file_sizes)) for image in trained}

    counts, notes = {}, Notes()
    for name, images in evaluated.items():
        copies = [image for image in images if photo_of(image) in trained_photos]
        counts[name] = len(copies)
        for image in copies:
            reason = f'images of {name} are in train too, so its metrics will be too high'
            notes.add(reason, image.path)
    return replace(data, copies=counts).with_notes(notes)


def _with_checksum(image: LabelledImage, file_sizes: set[int]) -> LabelledImage:
    """`test` does not scan the training images, so read one only if its size could match."""
    if image.checksum or not os.path.isfile(image.path):
        return image
    if os.path.getsize(image.path) not in file_sizes:
        return image
    return replace(image, checksum=checksum(read_bytes(image.path)))
