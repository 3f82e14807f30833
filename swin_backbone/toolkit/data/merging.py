"""Several data sets as one, in which a class is known by its name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ...errors import UsageError
from .labels import Data, Item, Notes


def merged(parts: Sequence[Data]) -> Data:
    """Return a data set with the parts' own items, classes and notes. One part is itself."""
    if len(parts) == 1:
        return parts[0]
    _check_mergeable(parts)
    root = Path(os.path.commonpath([part.path for part in parts]))
    formats = ', '.join(f'{part.path.relative_to(root)}: {part.format}' for part in parts)
    classes = list(dict.fromkeys(name for part in parts for name in part.classes))
    data = Data(root, formats, {}, classes, Notes())
    data.other_tasks = ['semantic'] * all(part.other_tasks for part in parts)
    for part in parts:
        for reason, count in part.notes.counts.items():
            data.notes.add(reason, part.notes.first[reason], count)
    for item in (item for part in parts for item in part.items):
        item.id = None  # the parts' own may clash
    gather_splits(data, parts)
    return data


def gather_splits(data: Data, parts: Sequence[Data], as_one: bool = False) -> None:
    """Give `data` the parts' splits as they now are. For scoring, they are taken `as_one`."""
    if len(parts) == 1:
        return
    splits: dict[str, list[Item]] = dict(train=[], val=[], test=[])
    folders: dict[str, list[Path]] = {}
    for part in parts:
        for name, items in part.splits.items():
            splits[into := 'test' if as_one else name] += items
            folders.setdefault(into, []).append(part.folders[name])
    data.splits = {name: items for name, items in splits.items() if items}
    data.folders = {name: Path(os.path.commonpath(paths)) for name, paths in folders.items()}
    data.held_out_from = ' '.join(filter(None, (part.held_out_from for part in parts))) or None


def _check_mergeable(parts: Sequence[Data]) -> None:
    kinds = {bool(part.items[0].mask): part.path for part in parts}
    if len(kinds) > 1:
        raise UsageError(
            f'{kinds[True]} has masks of classes and {kinds[False]} has objects, which cannot be '
            'merged. If both have masks, give --task semantic'
        )
    owners: dict[Path, Data] = {}
    for part in parts:
        for item in part.items:
            if (first := owners.setdefault(item.path, part)) is not part:
                raise UsageError(
                    f'{item.path} is labelled in both {first.path} and {part.path}. '
                    'Give all the labels of an image in one of them'
                )
