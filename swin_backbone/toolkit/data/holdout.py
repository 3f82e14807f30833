"""A validation split for data that has none. The same file names always give the same split."""

from __future__ import annotations

import os
from collections import Counter

from .images import checksum, read_bytes
from .labels import Data, Item
from .masks import classes_in

_SEED = 0  # not the run's, so that runs with other seeds are scored on the same images
_SHARE, _MOST = 0.2, 5000


def names_of(data: Data, split: str) -> list[str]:
    """Return the paths of the split's images, relative to its folder."""
    prefix = os.path.join(data.folders[split], '')
    paths = (str(item.path) for item in data.splits[split])
    return [p[len(prefix) :] if p.startswith(prefix) else os.path.relpath(p, prefix) for p in paths]


def digest(data: Data) -> str:
    """Return a digest of the training images' names, by which a run knows its data again."""
    return checksum(os.fsencode('\n'.join(sorted(names_of(data, 'train')))))


def hold_out(data: Data, held_out_from: str | None) -> None:
    """Move a fifth of the photos to `val`, among them one of each class that can spare one.

    Copies of a photo stay together, except for a run that was begun without that: its
    `held_out_from` lacks the '+'. Data that can spare none stays as it is.
    """
    ranks = [checksum(os.fsencode(f'{_SEED} {name}')) for name in names_of(data, 'train')]
    names_digest, items = digest(data), data.splits['train']
    photos = {i.path: i.path if names_digest == held_out_from else _photo(i) for i in items}
    classes: dict[object, set[str]] = {}
    for _, item in sorted(zip(ranks, items), key=lambda pair: pair[0]):
        classes.setdefault(photos[item.path], set()).update(classes_in(data, item))
    left = Counter(name for names in classes.values() for name in names)

    wanted = min(max(round(_SHARE * len(classes)), 1), _MOST)
    chosen: set[object] = set()
    scored: set[str] = set()
    for needs_new_class in (True, False):
        for photo, names in classes.items():
            is_useful = not (needs_new_class and names <= scored) and photo not in chosen
            if len(chosen) < wanted and is_useful and all(left[name] > 1 for name in names):
                chosen.add(photo)
                scored |= names
                left.subtract(names)
    if not scored:
        return
    data.held_out_from = names_digest + '+' * (len(set(photos.values())) < len(photos))
    train, val = ([i for i in items if (photos[i.path] in chosen) == to] for to in (False, True))
    del data.splits['train']
    data.splits = dict(train=train, val=val, **data.splits)
    data.folders['val'] = data.folders['train']


def keep_copies_apart(data: Data, parts: list[Data]) -> None:
    """Take out of the merged `train` the copies of what was held out from any of the parts."""
    held = {_photo(item) for part in parts if part.held_out_from for item in part.splits['val']}
    reason = 'images left out of train: another --data holds out a copy for val'
    for item in data.splits['train']:
        data.notes.add(reason, item.path, _photo(item) in held)
    data.splits['train'] = [item for item in data.splits['train'] if _photo(item) not in held]


def count_copies(data: Data, trained: list[Item]) -> None:
    """Count the images to be scored that are copies of training images."""
    scored = [(name, item) for name in data.splits if name != 'train' for item in data.splits[name]]
    sizes = {os.path.getsize(item.path) for _, item in scored if item.checksum}
    for item in trained:  # for scoring they were not decoded, so read those that could match
        if not item.checksum and os.path.isfile(item.path) and os.path.getsize(item.path) in sizes:
            item.checksum = checksum(read_bytes(item.path))
    photos = set(map(_photo, trained))
    for name, item in scored:
        reason = f'images of {name} are in train too, so its scores will be too high'
        data.notes.add(reason, item.path, is_copy := _photo(item) in photos)
        data.copies[name] += is_copy


def _photo(item: Item) -> object:
    """Return what copies share: their bytes, or the start of Roboflow's `NAME.rf.HASH.jpg`."""
    name, is_roboflows, _ = item.path.name.rpartition('.rf.')
    return name if is_roboflows else item.checksum or item.path
