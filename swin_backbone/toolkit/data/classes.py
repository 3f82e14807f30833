"""Which classes are learned, and in which order: from the flag, the config, a run and the data."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...errors import UsageError
from ..iterables import unique
from ..wording import short_list
from .labels import IGNORE_LABEL, Data, LabelledImage, labels_path


class ClassLists(NamedTuple):
    """The lists of classes that come from outside the data. Each may be empty."""

    flag: list[str]  # of `--classes`, which decide
    config: list[str]
    previous: list[str]  # of a run that is continued


class PreviousClasses(NamedTuple):
    """The task and the classes of a run that is continued."""

    task: str
    classes: list[str]

    def task_for(self, data: Data) -> str | None:
        """Return the task that is closest to the run's. None leaves the choice to the labels."""
        if data.has_masks or (self.task == 'semantic' and data.has_outlines):
            return 'semantic'
        return 'boxes' if self.task == 'boxes' else None

    def classes_for(self, task: str | None) -> list[str]:
        """Return the classes that carry over: none between a detector and a segmenter."""
        return self.classes if (task == 'semantic') == (self.task == 'semantic') else []


def normalised_name(name: str) -> str:
    """Return the name with plain single spaces, and with accents stored in one way."""
    return ' '.join(unicodedata.normalize('NFC', name).split())


def join_lookalikes(data: Data, preferred: Sequence[str]) -> Data:
    """Make one class of names that look the same. It is spelled as in `preferred`, or plainly."""
    plain_last = sorted(data.classes, key=lambda name: name == normalised_name(name))
    spellings = {normalised_name(name): name for name in [*plain_last, *preferred]}
    renamed = {name: spellings[normalised_name(name)] for name in data.classes}
    if all(old == new for old, new in renamed.items()):
        return data

    def rename(image: LabelledImage) -> LabelledImage:
        instances = (one._replace(name=renamed[one.name]) for one in image.instances)
        return replace(image, instances=tuple(instances))

    return replace(data.map_images(rename), classes=unique(renamed.values()))


def choose_object_classes(
    data: Data, lists: ClassLists, task: str | None, for_test: bool
) -> list[str]:
    """Return the classes of objects. For the task 'semantic' they begin with a background.

    Without `--classes`, the config's serve if the data has any of them, unless they only repeat
    the previous run's. Otherwise the previous run's come first, and the data's others follow.
    """
    label_files = {
        instance.name: image.label_file for image in data.main_split for instance in image.instances
    }
    labelled = [name for name in data.classes if name in label_files and name != IGNORE_LABEL]
    config_fits = not label_files.keys().isdisjoint(lists.config) and lists.config != lists.previous
    if lists.flag:
        chosen = lists.flag
    elif lists.config and (for_test or config_fits):
        chosen = lists.config
    else:
        chosen = unique(lists.previous + labelled)

    if '' in chosen and '' in label_files:
        raise UsageError(f'{label_files[""]} has an object whose class has no name')
    if task == 'semantic' and chosen and chosen[0] in label_files:
        chosen = unique(['background', *chosen])

    foreground = chosen[1:] if task == 'semantic' else chosen
    missing = [name for name in foreground if name not in label_files]
    may_be_missing = for_test or set(missing) <= set(lists.previous)
    if missing and (missing == foreground or not may_be_missing):
        raise UsageError(
            f'{labels_path(data.main_split)} has no boxes of the classes {missing}. '
            f'Choose --classes from: {short_list(labelled, 100)}'
        )
    return chosen
