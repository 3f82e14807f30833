"""Reading and checking what `--data` names. Nothing here writes a file."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ...errors import UsageError
from . import cleaning, holdout, masks
from .folders import some
from .labels import TASKS, Data, Item
from .layout import read_labels
from .survey import Loader, survey

OBJECTS = 'objects'  # in place of a task: 'instances' if there are any outlines, else 'boxes'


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
    """Without a `task`, the labels decide. `usual_classes` serve where no `classes` are given.

    For `scoring` only one split is read, `test` or else `val`. Data without either is scored
    whole, unless it is the very data from which a run held out its own, `held_out_from`.
    """
    classes = list(classes or ())
    if len(set(classes)) < len(classes):
        raise UsageError(f'--classes names a class twice: {some(classes, 20)}')
    path = Path(os.path.abspath(Path(path).expanduser()))
    data = read_labels(path, classes or usual_classes, task, any_suffix=bool(own_loader))
    has_masks = bool(data.items[0].mask)
    if has_masks and task not in (None, 'semantic'):
        raise UsageError(f'{path} has masks of classes and no objects, so it needs a segmenter')
    if not has_masks:
        _drop_unlabelled_test(data)
    if scoring:
        name = next(name for name in ('test', 'val', 'train') if name in data.splits)
        data.splits = {name: data.splits[name]}
    elif 'train' not in data.splits:
        raise UsageError(
            f'{path} has no train split, only {some(list(data.splits))}. To train on one of '
            "those, give that split's own file or folder as --data"
        )
    if not has_masks:
        names = _object_classes(data, classes, usual_classes, task, scoring)

    survey(data.items, own_loader, cache)
    if has_masks:
        masks.name_values(data, classes or usual_classes or data.classes, may_be_binary)
        data.task = 'semantic'
    else:
        _keep_objects(data, names, task)
    if data.task == 'semantic' and not 2 <= len(data.classes) <= masks.IGNORED:
        raise UsageError(
            f'a segmenter needs 2 to {masks.IGNORED} classes, one for each value in the masks from '
            f'0 up, and has {some(data.classes)}. The background is a class too'
        )
    if scoring:
        _choose_scored(data, held_out_from)
    else:
        if 'val' not in data.splits:
            holdout.hold_out(data, partial(classes_in, data))
        _check_training(data)
    return data


def classes_in(data: Data, item: Item) -> set[str]:
    return masks.classes_in(data, item) if data.task == 'semantic' else item.class_names()


def _drop_unlabelled_test(data: Data) -> None:
    for name, items in list(data.splits.items()):
        if any(item.shapes for item in items):
            continue
        if name != 'test' or len(data.splits) == 1:
            raise UsageError(f'{cleaning.source_of(items)} has no annotations')
        data.notes.add('images left out: the test split has no labels', items[0].path, len(items))
        del data.splits[name]


def _object_classes(
    data: Data, classes: list[str], usual: Sequence[str], task: str | None, scoring: bool
) -> list[str]:
    """For the task 'semantic' they begin with a background."""
    annotated = {shape.name for item in data.measured for shape in item.shapes}
    available = [name for name in data.classes if name in annotated]
    chosen = classes or (list(usual) if scoring or annotated & set(usual) else []) or available
    if '' in chosen and '' in annotated:
        file = next(i.source for i in data.measured if any(not shape.name for shape in i.shapes))
        raise UsageError(f'{file} has an object whose class has no name')
    if task == 'semantic' and chosen[0] in annotated:
        chosen = list(dict.fromkeys(['background', *chosen]))
    wanted = chosen[task == 'semantic' :]
    unknown = [name for name in wanted if name not in annotated]
    if unknown and (not scoring or unknown == wanted):
        raise UsageError(
            f'{cleaning.source_of(data.measured)} has no boxes of the classes {unknown}. '
            f'Choose --classes from: {some(available, 100)}'
        )
    return chosen


def _keep_objects(data: Data, classes: list[str], task: str | None) -> None:
    data.classes = classes
    bare = cleaning.clean(data, classes)
    offered = set(TASKS if cleaning.has_outlines(data, bare) else ['boxes', *data.other_tasks])
    missing = bare.counts['their outline is missing']
    has_any = missing < sum(len(item.shapes) for item in data.items)
    if task == OBJECTS:
        task = 'instances' if has_any else 'boxes'
    elif task is None and has_any and 'instances' not in offered:
        for reason, count in bare.counts.items():
            data.notes.add(f'objects make this a set of boxes: {reason}', bare.first[reason], count)
    data.task = task or next(name for name in TASKS if name in offered)
    data.other_tasks = [name for name in TASKS if name in offered and name != data.task]
    if data.task != 'boxes':
        cleaning.drop_bare(data, bare)


def _choose_scored(data: Data, held_out_from: str | None) -> None:
    if 'train' not in data.splits:
        return
    if holdout.digest(data) == held_out_from:
        holdout.hold_out(data, partial(classes_in, data))
        del data.splits['train']
    else:
        reason = 'images are all scored, as there is no val or test split'
        data.notes.add(reason, data.measured[0].path, len(data.measured))
        data.splits, data.folders = dict(test=data.measured), dict(test=data.folders['train'])


def _check_training(data: Data) -> None:
    seen = Counter(name for item in data.measured for name in classes_in(data, item))
    if data.task == 'semantic' and len(seen) < 2:
        raise UsageError(
            f'the masks in {data.path} have only the class {some(list(seen))}, so there is nothing '
            f'to learn. Classes are numbered from 0, and {masks.IGNORED} means "ignore"'
        )
    trained = {item.path for item in data.measured}
    for name in list(data.splits)[1:]:
        for item in data.splits[name]:
            reason = f'images of {name} are in train too, so its scores will be too high'
            data.notes.add(reason, item.path, item.path in trained)
