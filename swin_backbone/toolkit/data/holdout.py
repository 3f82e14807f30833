"""A validation split for data that has none. The same file names always give the same split."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from ...errors import UsageError
from .labels import Data, Item

_SEED = 0  # not the run's, so that runs with other seeds are scored on the same images
_SHARE, _MOST = 0.2, 5000


def names_of(data: Data, split: str) -> list[str]:
    """Relative to the split's folder."""
    folder = data.folders[split]
    prefix = os.path.join(folder, '')
    paths = (str(item.path) for item in data.splits[split])
    return [p[len(prefix) :] if p.startswith(prefix) else os.path.relpath(p, folder) for p in paths]


def digest(data: Data) -> str:
    return _hash('\n'.join(sorted(names_of(data, 'train'))))[:16]


def hold_out(data: Data, classes_in: Callable[[Item], set[str]]) -> None:
    """A fifth of the images, among them one of each class that can spare one."""
    items = data.splits['train']
    ranks = [_hash(f'{_SEED} {name}') for name in names_of(data, 'train')]
    order = [item for _, item in sorted(zip(ranks, items), key=lambda pair: pair[0])]
    classes: dict[Path, set[str]] = {}  # by file, which a COCO file may list twice
    for item in order:
        classes.setdefault(item.path, set()).update(classes_in(item))
    left = Counter(name for names in classes.values() for name in names)

    wanted = min(max(round(_SHARE * len(classes)), 1), _MOST)
    chosen: set[Path] = set()
    scored: set[str] = set()
    for needs_new_class in (True, False):
        for path, names in classes.items():
            is_useful = not (needs_new_class and names <= scored) and path not in chosen
            if len(chosen) < wanted and is_useful and all(left[name] > 1 for name in names):
                chosen.add(path)
                scored |= names
                left.subtract(names)
    if not scored:
        raise UsageError(
            f'{data.path} has no val split, and too few labelled images ({len(items)}) to spare one'
        )
    data.held_out_from, data.folders['val'] = digest(data), data.folders['train']
    rest = {name: split for name, split in data.splits.items() if name != 'train'}
    train, val = ([i for i in items if (i.path in chosen) == side] for side in (False, True))
    data.splits = dict(train=train, val=val, **rest)


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
