"""`read_data`: from the paths of `--data` to a checked `Data`. The user's files are only read."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import UsageError
from ..iterables import unique
from ..request import LabelFlags
from ..wording import short_list
from .classes import ClassLists, PreviousClasses, choose_object_classes, join_lookalikes
from .cleaning import clean_instances
from .copies import with_copies_counted
from .holdout import as_recorded, hold_out, recorded_digest, without_held_out_copies
from .labels import IGNORE_INDEX, Data, LabelledImage, labels_path
from .layout import read_labels
from .mask_classes import name_mask_classes
from .merging import merged, rejoined, separated, warn_of_unlisted_classes
from .near_copies import NearCopies
from .notes import Note
from .scanning import Loader, scanned


def read_data(
    paths: str | Path | Sequence[Path],
    classes: Sequence[str] | None = None,
    task: str | None = None,
    *,
    flags: LabelFlags | None = None,
    config_classes: Sequence[str] = (),
    previous: PreviousClasses | None = None,
    own_loader: Loader | None = None,
    for_test: bool = False,
    held_out_from: str | None = None,
    may_be_binary: bool = True,
    cache: Path | None = None,
) -> Data:
    """Return the labelled images at one path or several: scanned, cleaned, split and merged.

    Args:
        classes, task: Those of the flags. Without them, the labels decide.
        flags: Choose among the readings of a folder that has several.
        config_classes: Serve where there are no `classes`.
        previous: What a run that is continued has learned. It stays, as far as the labels allow.
        own_loader: The user's own way to read an image, in place of ours.
        for_test: Reads only `test`, or else `val`. Data with neither is taken whole, unless it
            is the data from which a run held out its own `val`.
        held_out_from: That run's record of the data from which it did so.
        may_be_binary: Whether masks of only 0 and 255 are two classes.
        cache: A folder that remembers what the scan found.

    Raises:
        UsageError: if the data cannot be used. The message names the file and the cause.
    """
    classes, flags = list(classes or ()), flags or LabelFlags()
    if len(set(classes)) < len(classes):
        raise UsageError(f'--classes names a class twice: {short_list(classes, 20)}')

    # 1. Read the label files of each path.
    known_names = classes or config_classes or (previous.classes if previous else ())
    likely_task = task or (previous.task if previous else None)
    whole_parts = [
        read_labels(path, known_names, likely_task, flags, any_suffix=own_loader is not None)
        for path in _absolute_paths(paths)
    ]
    _check_obeyed(flags, whole_parts)
    whole_parts = [as_recorded(part, held_out_from) for part in whole_parts]
    parts = [_with_needed_splits(part, for_test) for part in whole_parts]
    data = merged(parts)
    as_read = parts

    # 2. Choose the classes and the task, and decode every file.
    if previous and not task:
        task = previous.task_for(data)
    lists = ClassLists(
        classes, list(config_classes), previous.classes_for(task) if previous else []
    )
    if not data.has_masks:
        data = join_lookalikes(data, [*lists.previous, *known_names])
        data = replace(data, classes=choose_object_classes(data, lists, task, for_test))
        data = clean_instances(scanned(data, own_loader, cache), task)
    elif task in (None, 'semantic'):
        data = scanned(data, own_loader, cache)
        data = name_mask_classes(
            data, separated(data, parts), lists, flags.mask_values, may_be_binary
        )
    else:
        raise UsageError(
            f'{data.path} has masks of classes and no objects: it needs a segmenter. If the masks '
            'number objects, give --mask-values objects'
        )
    parts = [replace(part, task=data.task, classes=data.classes) for part in separated(data, parts)]
    _check_labels(data, parts)

    # 3. Split each part by itself, so that it holds out the same as when it is given alone.
    near_copies = NearCopies(data, own_loader)
    if for_test:
        parts = [_split_for_test(part, held_out_from, near_copies) for part in parts]
        data = rejoined(data, parts, into_split='test')
        trained = [image for pair in zip(whole_parts, parts) for image in _only_trained(*pair)]
        return with_copies_counted(data, trained)
    parts = [_split_for_training(part, held_out_from, near_copies) for part in parts]
    data = rejoined(data, parts)
    if len(parts) > 1:
        data = without_held_out_copies(data, parts, near_copies)
        warn_of_unlisted_classes(data, as_read)
    _check_trainable(data)
    return with_copies_counted(data, data.splits['train'])


def _absolute_paths(paths: str | Path | Sequence[Path]) -> list[Path]:
    if isinstance(paths, (str, Path)):
        paths = [Path(paths)]
    return unique(Path(os.path.abspath(path.expanduser())) for path in paths)


def _check_obeyed(flags: LabelFlags, parts: Sequence[Data]) -> None:
    obeyed = {flag for part in parts for flag in part.obeyed_flags}
    for flag in flags.as_typed():
        if flag not in obeyed:
            found = '; '.join(f'{part.path} has {part.format}' for part in parts)
            raise UsageError(f'{flag} fits none of the labels: {found}')


def _with_needed_splits(part: Data, for_test: bool) -> Data:
    """Drop a test split without labels. For `test`, keep only the last split."""
    splits, notes = dict(part.splits), []
    for name, images in part.splits.items():
        if any(image.has_labels for image in images):
            continue
        if name != 'test' or len(splits) == 1:
            raise UsageError(f'{labels_path(images)} has no annotations')
        reason = 'images left out: the test split has no labels'
        notes.append(Note(reason, images[0].path, len(images)))
        del splits[name]
    if for_test:
        last = list(splits)[-1]
        splits = {last: splits[last]}
    elif 'train' not in splits:
        raise UsageError(
            f'{part.path} has no train split, only {short_list(list(splits))}. To train on one of '
            "those, give that split's own file or folder as --data"
        )
    return replace(part, splits=splits).with_notes(notes)


def _split_for_training(part: Data, held_out_from: str | None, near_copies: NearCopies) -> Data:
    if 'val' in part.splits:
        return part
    return hold_out(part, recorded_digest(part, held_out_from), near_copies)


def _split_for_test(part: Data, held_out_from: str | None, near_copies: NearCopies) -> Data:
    """Of a part that has only `train`, keep what the run held out from it, or else all."""
    if 'train' not in part.splits:
        return part
    recorded = recorded_digest(part, held_out_from)
    if recorded:
        part = hold_out(part, recorded, near_copies)
    if 'val' in part.splits:
        return replace(part, splits=dict(val=part.splits['val']))
    images = part.splits['train']
    reason = 'images are all evaluated, as there is no val or test split'
    part = replace(part, splits=dict(test=images), folders=dict(test=part.folders['train']))
    return part.with_notes([Note(reason, images[0].path, len(images))])


def _only_trained(whole: Data, evaluated: Data) -> Sequence[LabelledImage]:
    """Return the images of a part's `train`, without those that `test` takes out of it."""
    train = whole.splits.get('train', ())
    if any(image.has_labels for name in ('val', 'test') for image in whole.splits.get(name, ())):
        return train
    taken = {image.path for image in evaluated.images}
    return [image for image in train if image.path not in taken]


def _check_labels(data: Data, parts: Sequence[Data]) -> None:
    if data.task == 'semantic' and not 2 <= len(data.classes) <= IGNORE_INDEX:
        raise UsageError(
            f'a segmenter needs 2 to {IGNORE_INDEX} classes, one for each value in the masks from '
            f'0 up, and has {short_list(data.classes)}. The background is a class too'
            f'{_no_data_advice(data)}'
        )
    for part in parts:
        if data.task != 'boxes' and not any(
            one.mask or one.single_instances for one in part.images
        ):
            raise UsageError(f'{part.path} has no outline of these classes. Try --task boxes')


def _check_trainable(data: Data) -> None:
    train = data.splits['train']
    if 'val' not in data.splits:
        raise UsageError(
            f'{data.path} has no val split, and too few labelled images ({len(train)}, counting '
            'copies) to hold one out and still learn every class. Add images, or list those for '
            'validation in a val.txt there'
        )
    seen = {name for image in train for name in data.classes_in(image)}
    if data.task == 'semantic' and len(seen) < 2:
        raise UsageError(
            f'the masks in {data.path} have only the class {short_list(list(seen))}, so there is '
            f'nothing to learn. Classes are numbered from 0, and {IGNORE_INDEX} means "ignore"'
            f'{_no_data_advice(data)}'
        )


def _no_data_advice(data: Data) -> str:
    mask = next((mask for mask in data.masks if mask.no_data is not None), None)
    if mask is None:
        return ''
    return (
        f'. {mask.path} declares {mask.no_data:g} as "no data", which is ignored. If that is a '
        'class, remove the declaration: gdal_edit -unsetnodata'
    )
