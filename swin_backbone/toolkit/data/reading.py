"""Reading and checking what `--data` names. Nothing here changes the user's files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ...errors import UsageError
from . import holdout, masks
from .classes import Known, choose_classes, join_lookalikes, name_masks
from .cleaning import OBJECTS as OBJECTS
from .cleaning import keep_objects, source_of
from .folders import some
from .labels import Data
from .layout import read_labels
from .merging import gather_splits, merged
from .scanning import Loader, survey


def read_data(
    paths: str | Path | Sequence[Path],
    classes: Sequence[str] | None = None,
    task: str | None = None,
    *,
    usual_classes: Sequence[str] = (),
    known: Known | None = None,
    own_loader: Loader | None = None,
    scoring: bool = False,
    held_out_from: str | None = None,
    may_be_binary: bool = True,
    cache: Path | None = None,
) -> Data:
    """Return the labelled images at one path or several: decoded, cleaned, split and merged.

    Without a `task`, the labels decide. `usual_classes` serve where no `classes` are given.
    What is `known` to a run that is continued stays, as far as the labels allow.
    For `scoring` only one split is read, `test` or else `val`. Data without either is scored
    whole, unless it is the very data from which a run held out its own, `held_out_from`.
    """
    classes = list(classes or ())
    if len(set(classes)) < len(classes):
        raise UsageError(f'--classes names a class twice: {some(classes, 20)}')
    paths = [Path(paths)] if isinstance(paths, (str, Path)) else paths
    names = classes or usual_classes or (known.classes if known else ())
    parts = [
        read_labels(path, names, task or (known.task if known else None), bool(own_loader))
        for path in dict.fromkeys(Path(os.path.abspath(path.expanduser())) for path in paths)
    ]
    trained = [item for part in parts for item in part.splits.get('train', [])]
    for part in parts:
        _choose_splits(part, scoring)
    data = merged(parts)
    task, kept = known.suited_to(data, task) if known else (task, [])

    if not data.items[0].mask:
        join_lookalikes(data, [*kept, *names])
        data.classes = choose_classes(data, classes, usual_classes, kept, task, scoring)
        survey(data.items, own_loader, cache)
        keep_objects(data, task)
    elif task in (None, 'semantic'):
        survey(data.items, own_loader, cache)
        name_masks(data, parts, classes, usual_classes, kept, may_be_binary)
    else:
        raise UsageError(f'{data.path} has masks of classes and no objects: it needs a segmenter')
    if data.task == 'semantic' and not 2 <= len(data.classes) <= masks.IGNORED:
        raise UsageError(
            f'a segmenter needs 2 to {masks.IGNORED} classes, one for each value in the masks from '
            f'0 up, and has {some(data.classes)}. The background is a class too'
        )

    for part in parts:  # each by itself, so that it holds out the same as when it is given alone
        part.task, part.classes, part.mask_lookup = data.task, data.classes, data.mask_lookup
        if data.task != 'boxes' and not any(item.shapes or item.mask for item in part.items):
            raise UsageError(f'{part.path} has no outline of these classes. Try --task boxes')
        _split(part, data, scoring, (held_out_from or '').split())
    gather_splits(data, parts, as_one=scoring)
    if not scoring and parts[1:]:
        holdout.keep_copies_apart(data, parts)
    if not scoring:
        _check_trainable(data)
    scored = set(map(id, data.items))
    unscored = [item for item in trained if id(item) not in scored]
    holdout.count_copies(data, data.splits.get('train', unscored))
    return data


def _split(part: Data, data: Data, scoring: bool, digests: list[str]) -> None:
    """Hold out a `val` split if there is none. For scoring, leave only what is to be scored."""
    own = holdout.digest(part) if 'train' in part.splits else None
    held_out_from = next((digest for digest in digests if digest[:16] == own), None)
    if 'val' not in part.splits and (held_out_from or not scoring):
        holdout.hold_out(part, held_out_from)
    if scoring and held_out_from and 'val' in part.splits:
        del part.splits['train']
    elif scoring and 'train' in part.splits:
        reason = 'images are all scored, as there is no val or test split'
        data.notes.add(reason, part.measured[0].path, len(part.measured))
        part.splits, part.folders = dict(test=part.measured), dict(test=part.folders['train'])


def _check_trainable(data: Data) -> None:
    if 'val' not in data.splits:
        few = f'too few labelled images ({len(data.measured)}, with any copies)'
        raise UsageError(f'{data.path} has no val split, and {few} to spare one')
    seen = {name for item in data.measured for name in masks.classes_in(data, item)}
    if data.task == 'semantic' and len(seen) < 2:
        raise UsageError(
            f'the masks in {data.path} have only the class {some(list(seen))}, so there is nothing '
            f'to learn. Classes are numbered from 0, and {masks.IGNORED} means "ignore"'
        )


def _choose_splits(data: Data, scoring: bool) -> None:
    """Drop a test split without labels, and for scoring all splits but the last."""
    for name, items in list(data.splits.items()):
        if not any(item.shapes or item.mask for item in items):
            if name != 'test' or len(data.splits) == 1:
                raise UsageError(f'{source_of(items)} has no annotations')
            reason = 'images left out: the test split has no labels'
            data.notes.add(reason, items[0].path, len(data.splits.pop(name)))
    if scoring:
        data.splits = dict([data.splits.popitem()])
    elif 'train' not in data.splits:
        raise UsageError(
            f'{data.path} has no train split, only {some(list(data.splits))}. To train on one of '
            "those, give that split's own file or folder as --data"
        )
