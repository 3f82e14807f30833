"""Reading and checking what `--data` names. Nothing here changes the user's files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ...errors import UsageError
from . import holdout, masks
from .cleaning import OBJECTS as OBJECTS
from .cleaning import keep_objects, source_of
from .folders import some
from .labels import UNSURE, Data
from .layout import read_labels
from .survey import Loader, survey


def read_data(
    path: str | Path,
    classes: Sequence[str] | None = None,
    task: str | None = None,
    *,
    usual_classes: Sequence[str] = (),
    own_loader: Loader | None = None,
    scoring: bool = False,
    held_out_from: str | None = None,
    may_be_binary: bool = True,
    cache: Path | None = None,
) -> Data:
    """Return the labelled images at `path`, decoded, cleaned and split.

    Without a `task`, the labels decide. `usual_classes` serve where no `classes` are given.
    For `scoring` only one split is read, `test` or else `val`. Data without either is scored
    whole, unless it is the very data from which a run held out its own, `held_out_from`.
    """
    classes = list(classes or ())
    if len(set(classes)) < len(classes):
        raise UsageError(f'--classes names a class twice: {some(classes, 20)}')
    path = Path(os.path.abspath(Path(path).expanduser()))
    data = read_labels(path, classes or usual_classes, task, any_suffix=bool(own_loader))
    trained = data.splits.get('train', [])
    _choose_splits(data, scoring)
    if not data.items[0].mask:
        data.classes = _object_classes(data, classes, usual_classes, task, scoring)
        survey(data.items, own_loader, cache)
        keep_objects(data, task)
    elif task in (None, 'semantic'):
        survey(data.items, own_loader, cache)
        masks.name_values(data, classes or usual_classes or data.classes, may_be_binary)
    else:
        raise UsageError(f'{path} has masks of classes and no objects, so it needs a segmenter')
    if data.task == 'semantic' and not 2 <= len(data.classes) <= masks.IGNORED:
        raise UsageError(
            f'a segmenter needs 2 to {masks.IGNORED} classes, one for each value in the masks from '
            f'0 up, and has {some(data.classes)}. The background is a class too'
        )
    is_runs_own = 'train' in data.splits and holdout.digest(data) == (held_out_from or '')[:16]
    if 'val' not in data.splits and (is_runs_own or not scoring):
        holdout.hold_out(data, held_out_from)
    holdout.count_copies(data, data.splits.get('train', trained))
    seen = {name for item in data.measured for name in masks.classes_in(data, item)}
    if data.task == 'semantic' and len(seen) < 2 and not scoring:
        raise UsageError(
            f'the masks in {path} have only the class {some(list(seen))}, so there is nothing '
            f'to learn. Classes are numbered from 0, and {masks.IGNORED} means "ignore"'
        )
    if scoring and is_runs_own:
        del data.splits['train']
    elif scoring and 'train' in data.splits:
        reason = 'images are all scored, as there is no val or test split'
        data.notes.add(reason, data.measured[0].path, len(data.measured))
        data.splits, data.folders = dict(test=data.measured), dict(test=data.folders['train'])
    return data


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


def _object_classes(
    data: Data, classes: list[str], usual: Sequence[str], task: str | None, scoring: bool
) -> list[str]:
    """Return the classes to learn. For the task 'semantic' they begin with a background."""
    annotated = {shape.name: item.source for item in data.measured for shape in item.shapes}
    available = [name for name in data.classes if name in annotated and name != UNSURE]
    chosen = classes or (list(usual) if scoring or annotated.keys() & usual else []) or available
    if '' in chosen and '' in annotated:
        raise UsageError(f'{annotated[""]} has an object whose class has no name')
    if task == 'semantic' and chosen and chosen[0] in annotated:
        chosen = list(dict.fromkeys(['background', *chosen]))
    wanted = chosen[task == 'semantic' :]
    unknown = [name for name in wanted if name not in annotated]
    if unknown and (not scoring or unknown == wanted):
        raise UsageError(
            f'{source_of(data.measured)} has no boxes of the classes {unknown}. '
            f'Choose --classes from: {some(available, 100)}'
        )
    return chosen
