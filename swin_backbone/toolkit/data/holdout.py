"""Holding out a validation split from data that has none. The same names give the same split."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import UsageError
from .copies import photo_of
from .images import checksum
from .labels import Data, LabelledImage
from .near_copies import NearCopies, in_name_order
from .notes import Note

_SEED = 0  # not the run's, so that runs with other seeds are validated on the same images
_SHARE = 0.2
_MOST_PHOTOS = 5000
_LEAST_SHARE, _MOST_SHARES = 0.1, (0.3, 0.5)  # of the images, where whole scenes are held out
_LEAST_KEPT = 0.95  # of a fixed camera's images, or else whole scenes are tried first
_MOST_LEFT_OUT = 0.4  # of the training images, to part them from the end of their video
# A digest ends in the mark of the rule that made the split, so that it can be made again.
_COPIES_KEPT_TOGETHER = '+'  # from format version 3 on
_NEAR_COPIES_KEPT_TOGETHER = '~'
_MARKS = _COPIES_KEPT_TOGETHER + _NEAR_COPIES_KEPT_TOGETHER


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
    return next((one for one in digests if one.rstrip(_MARKS) == own), None)


def as_recorded(data: Data, held_out_from: str | None) -> Data:
    """Return the data as one `train` split, if a run held out its `val` from all of it.

    The run was then trained on images that the data's lists now put into `val` or `test`.
    """
    if not held_out_from or len(data.splits) == 1:
        return data
    folder = Path(os.path.commonpath(list(data.folders.values())))
    images = sorted({image.path: image for image in data.images}.items())
    whole = replace(data, splits=dict(train=[one for _, one in images]), folders=dict(train=folder))
    if not recorded_digest(whole, held_out_from):
        return data
    reason = 'splits are not used: the run has learned from all of them, and keeps its own val'
    return whole.with_notes([Note(reason, next(iter(data.splits)), len(data.splits))])


def hold_out(data: Data, recorded: str | None, near_copies: NearCopies) -> Data:
    """Return the data with a fifth of its photos in `val`, or unchanged if it can spare none.

    Args:
        recorded: The data's `recorded_digest`. Copies and near-copies stay on one side, unless
            this shows that the run began without that rule.
    """
    images, digest = data.splits['train'], _digest_of_names(data)
    photos = [image.path if recorded == digest else photo_of(image) for image in images]
    if recorded is None or recorded.endswith(_NEAR_COPIES_KEPT_TOGETHER):
        scenes = near_copies.scenes(images, by_labels=False)
        if len(set(scenes)) < len(set(photos)):
            data = _hold_out_scenes(data, scenes, near_copies)
            return replace(data, held_out_from=digest + _NEAR_COPIES_KEPT_TOGETHER)

    val = _choose(data, photos, _count_to_hold_out(len(set(photos))))
    if not val:
        return data
    if len(set(photos)) < len({image.path for image in images}):
        digest += _COPIES_KEPT_TOGETHER
    return replace(_with_val(data, val), held_out_from=digest)


def without_held_out_copies(data: Data, parts: Sequence[Data], near_copies: NearCopies) -> Data:
    """Return merged data whose `train` has no copy or near-copy of what a part holds out."""
    left_out: set[LabelledImage] = set()
    for part in parts:
        if part.held_out_from:
            others = [one for other in parts if other is not part for one in other.splits['train']]
            near = near_copies.near(part.splits['val'], others, by_labels=False)
            if len(near) > _MOST_LEFT_OUT * len(others):  # as from one fixed camera
                near = near_copies.near(part.splits['val'], others, by_labels=True)
            left_out |= near
    reason = 'images left out of train: another --data holds out a copy for val'
    return _without(data, left_out, reason)


def _hold_out_scenes(data: Data, scenes: list[Hashable], near_copies: NearCopies) -> Data:
    """Hold out whole scenes, or else the end of a video. A fixed camera's labels must differ."""
    images = data.splits['train']
    split = _with_whole_scenes(data, scenes) or _with_end(data, near_copies, by_labels=False)
    if split:
        return split
    split = _with_end(data, near_copies, by_labels=True)
    has_all_classes = split and _classes(data, split.splits['val']) == _classes(data, images)
    if not (split and has_all_classes and len(split.images) >= _LEAST_KEPT * len(data.images)):
        split = _with_whole_scenes(data, near_copies.scenes(images, by_labels=True)) or split
    if not split:
        raise UsageError(
            f'{data.path} has no val split, and its images are near-copies of each other, as '
            'the frames of one short video are. Add images of another scene. Or choose the '
            'images for validation yourself: list their names in a val.txt there'
        )
    return split


def _with_whole_scenes(data: Data, scenes: list[Hashable]) -> Data | None:
    """Return the data with some scenes in `val`. None if they are too few or too long."""
    images, sizes = data.splits['train'], Counter(scenes)
    wanted = _count_to_hold_out(len(images))
    for most_share in _MOST_SHARES:
        val = _choose(data, scenes, wanted, most_share)
        if len(val) >= min(_LEAST_SHARE * len(images), wanted):
            reason = 'images have near-copies, with which they stay on one side of the split'
            joined = (image for image, scene in zip(images, scenes) if sizes[scene] > 1)
            return _with_val(data, val).with_notes(Note(reason, one.path) for one in joined)
    return None


def _with_end(data: Data, near_copies: NearCopies, by_labels: bool) -> Data | None:
    """Return the data with its last fifth in `val`. None if too much of the rest is near that."""
    images = sorted(data.splits['train'], key=in_name_order)
    wanted = _count_to_hold_out(len(images))
    rest, last = images[:-wanted], images[-wanted:]
    near = near_copies.near(last, rest, by_labels)
    trained, evaluated = _classes(data, set(rest) - near), _classes(data, last)
    if len(near) > _MOST_LEFT_OUT * len(rest) or not evaluated or not evaluated <= trained:
        return None
    reason = 'images left out: they are near-copies of the last fifth, which is held out'
    return _without(_with_val(data, set(last)), near, reason)


def _classes(data: Data, images: Iterable[LabelledImage]) -> set[str]:
    return {name for image in images for name in data.classes_in(image)}


def _count_to_hold_out(total: int) -> int:
    return min(max(round(_SHARE * total), 1), _MOST_PHOTOS)


def _choose(
    data: Data, groups: Sequence[Hashable], wanted: int, most_share: float | None = None
) -> set[LabelledImage]:
    """Draw groups of images, first one for each class. Each class keeps one for training.

    Args:
        groups: That of each training image.
        wanted: How many groups, or how many images if there is a `most_share`.
        most_share: Of the images, which the chosen groups may hold together.
    """
    images = data.splits['train']
    draws = [checksum(os.fsencode(f'{_SEED} {name}')) for name in image_names(data, 'train')]
    classes_of_group: dict[Hashable, set[str]] = {}
    for index in sorted(range(len(images)), key=lambda index: draws[index]):
        classes_of_group.setdefault(groups[index], set()).update(data.classes_in(images[index]))
    sizes = Counter(groups if most_share else set(groups))
    most = max((most_share or 0) * len(images), wanted)

    left_to_train = Counter(name for names in classes_of_group.values() for name in names)
    chosen: set[Hashable] = set()
    covered: set[str] = set()
    taken = 0
    for needs_new_class in (True, False):
        for group, names in classes_of_group.items():
            if group in chosen or (needs_new_class and names <= covered):
                continue
            has_room = taken < wanted and taken + sizes[group] <= most
            if has_room and all(left_to_train[name] > 1 for name in names):
                chosen.add(group)
                covered |= names
                taken += sizes[group]
                left_to_train.subtract(names)
    if not covered:
        return set()
    return {image for image, group in zip(images, groups) if group in chosen}


def _with_val(data: Data, val: set[LabelledImage]) -> Data:
    images = data.splits['train']
    splits = dict(
        train=[image for image in images if image not in val],
        val=[image for image in images if image in val],
    )
    others = {name: split for name, split in data.splits.items() if name != 'train'}
    folders = dict(data.folders, val=data.folders['train'])
    return replace(data, splits={**splits, **others}, folders=folders)


def _without(data: Data, left_out: set[LabelledImage], reason: str) -> Data:
    train = [image for image in data.splits['train'] if image not in left_out]
    notes = [Note(reason, image.path) for image in data.splits['train'] if image in left_out]
    return replace(data, splits=dict(data.splits, train=train)).with_notes(notes)


def _digest_of_names(data: Data) -> str:
    """Return a digest of the training images' names, by which a run recognises its data."""
    return checksum(os.fsencode('\n'.join(sorted(image_names(data, 'train')))))
