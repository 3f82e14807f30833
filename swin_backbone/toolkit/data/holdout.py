"""A validation split for data that has none. The same file names always give the same split."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from pathlib import Path

from ...errors import UsageError
from .labels import Data
from .masks import classes_in

_SEED = 0  # not the run's, so that runs with other seeds are scored on the same images
_SHARE, _MOST = 0.2, 5000


def names_of(data: Data, split: str) -> list[str]:
    """Return the paths of the split's images, relative to its folder."""
    prefix = os.path.join(data.folders[split], '')
    paths = (str(item.path) for item in data.splits[split])
    return [p[len(prefix) :] if p.startswith(prefix) else os.path.relpath(p, prefix) for p in paths]


def digest(data: Data) -> str:
    return _hash('\n'.join(sorted(names_of(data, 'train'))))[:16]


def hold_out(data: Data) -> None:
    """Move a fifth of the images to `val`, among them one of each class that can spare one."""
    ranks = [_hash(f'{_SEED} {name}') for name in names_of(data, 'train')]
    data.held_out_from, data.folders['val'] = digest(data), data.folders['train']
    items = data.splits.pop('train')
    order = [item for _, item in sorted(zip(ranks, items), key=lambda pair: pair[0])]
    classes: dict[Path, set[str]] = {}  # by file, which a COCO file may list twice
    for item in order:
        classes.setdefault(item.path, set()).update(classes_in(data, item))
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
    train, val = ([i for i in items if (i.path in chosen) == side] for side in (False, True))
    data.splits = dict(train=train, val=val, **data.splits)


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
