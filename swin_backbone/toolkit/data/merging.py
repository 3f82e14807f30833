"""Merging several data sets, the *parts*, into one. A class is known by its name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ... import log
from ...errors import UsageError
from ..iterables import unique
from ..wording import short_list
from .classes import normalised_name
from .folders import SPLIT_WORDS
from .labels import Data, LabelledImage


def merged(parts: Sequence[Data]) -> Data:
    """Return one data set with the images, classes and notes of all parts."""
    if len(parts) == 1:
        return parts[0]
    _check_mergeable(parts)
    root = Path(os.path.commonpath([part.path for part in parts]))
    empty = Data(
        path=root,
        format=', '.join(f'{part.path.relative_to(root)}: {part.format}' for part in parts),
        splits={},
        classes=unique(name for part in parts for name in part.classes),
        unused=[f'{part.path.relative_to(root)}: {name}' for part in parts for name in part.unused],
        other_tasks=['semantic'] if all(part.other_tasks for part in parts) else [],
    )
    return rejoined(empty, parts).map_images(lambda image: replace(image, id=None))  # ids may clash


def separated(data: Data, parts: Sequence[Data]) -> list[Data]:
    """Return the parts that `data` was merged from, with its images as they now are, and no notes.

    `rejoined` puts them back.
    """
    if len(parts) == 1:
        return [replace(data, notes=())]
    updated = []
    for part in parts:
        own = {image.path for image in part.images}
        splits = {
            name: [image for image in data.splits[name] if image.path in own]
            for name in part.splits
        }
        updated.append(replace(part, splits=splits, notes=()))
    return updated


def rejoined(data: Data, parts: Sequence[Data], into_split: str | None = None) -> Data:
    """Return `data` with the splits of `parts`, and with their notes added.

    Args:
        into_split: Gathers all the images of several parts in one split of this name.
    """
    if len(parts) == 1:
        return replace(parts[0], notes=data.notes).with_notes(parts[0].notes)
    splits: dict[str, list[LabelledImage]] = {name: [] for name in SPLIT_WORDS}
    folders: dict[str, list[Path]] = {}
    for part in parts:
        for name, images in part.splits.items():
            splits[into_split or name] += images
            folders.setdefault(into_split or name, []).append(part.folders[name])
    digests = [part.held_out_from for part in parts if part.held_out_from]
    data = replace(
        data,
        splits={name: images for name, images in splits.items() if images},
        folders={name: Path(os.path.commonpath(paths)) for name, paths in folders.items()},
        held_out_from=' '.join(digests) or None,
    )
    return data.with_notes(note for part in parts for note in part.notes)


def warn_of_unlisted_classes(data: Data, parts: Sequence[Data]) -> None:
    """Name each part, as it was read, that does not know a class which `data` learns."""
    learned = data.classes[1:] if data.task == 'semantic' else data.classes
    for part in parts:
        own = {image.path for image in part.images}
        images = [image for image in data.images if image.path in own]
        known = {normalised_name(name) for name in part.classes}
        known.update(normalised_name(name) for image in images for name in data.classes_in(image))
        unlisted = [name for name in learned if normalised_name(name) not in known]
        if unlisted:
            log.warning(
                f'{part.path} has no class {short_list(unlisted, 20)}. Any such object in its '
                'images is learned as background. If they show one, label it there, or leave '
                'that folder out'
            )


def _check_mergeable(parts: Sequence[Data]) -> None:
    with_masks = [part for part in parts if part.has_masks]
    with_objects = [part for part in parts if not part.has_masks]
    if with_masks and with_objects:
        raise UsageError(
            f'{with_masks[0].path} has masks of classes and {with_objects[0].path} has objects, '
            'which cannot be merged. If both have masks, give --task semantic'
        )
    owners: dict[Path, Data] = {}
    for part in parts:
        for image in part.images:
            owner = owners.setdefault(image.path, part)
            if owner is not part:
                raise UsageError(
                    f'{image.path} is labelled in both {owner.path} and {part.path}. '
                    'Give all the labels of an image in one of them'
                )
