"""Which classes are learned, and in which order: from the flag, the config, a run and the data."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...errors import UsageError
from .cleaning import source_of
from .folders import some
from .labels import UNSURE, Data
from .masks import IGNORED, name_values


class Known(NamedTuple):
    """What a run that is continued has learned."""

    task: str
    classes: list[str]

    def suited_to(self, data: Data, task: str | None) -> tuple[str | None, list[str]]:
        """Return the task, which is the run's if the labels allow, and the classes that stay."""
        has_masks = bool(data.items[0].mask)
        has_outlines = any(shape.outline for item in data.items for shape in item.shapes)
        if not task and (has_masks or (self.task == 'semantic' and has_outlines)):
            task = 'semantic'
        elif not task and self.task == 'boxes':
            task = 'boxes'
        return task, self.classes if (task == 'semantic') == (self.task == 'semantic') else []


def join_lookalikes(data: Data, given: Sequence[str]) -> None:
    """Make one class of names that differ only in their spaces, or in how accents are stored."""
    plain = {name: _plain(name) for name in [*data.classes, *given]}
    chosen = {plain[n]: n for n in [*sorted(data.classes, key=lambda n: n == plain[n]), *given]}
    data.classes = list(dict.fromkeys(chosen[plain[name]] for name in data.classes))
    for shape in (shape for item in data.items for shape in item.shapes):
        shape.name = chosen[plain[shape.name]]


def choose_classes(
    data: Data,
    given: list[str],
    usual: Sequence[str],
    kept: list[str],
    task: str | None,
    scoring: bool,
) -> list[str]:
    """Return the classes of objects. For the task 'semantic' they begin with a background.

    Args:
        given: Those of `--classes`, which decide.
        usual: Those of the config. They serve if the data has any, and they are not a run's.
        kept: Those of a run that is continued. The data's others follow them.
    """
    annotated = {shape.name: item.source for item in data.measured for shape in item.shapes}
    available = [name for name in data.classes if name in annotated and name != UNSURE]
    is_usual = scoring or (annotated.keys() & usual and list(usual) != kept)
    chosen = given or (list(usual) if is_usual else []) or list(dict.fromkeys(kept + available))
    if '' in chosen and '' in annotated:
        raise UsageError(f'{annotated[""]} has an object whose class has no name')
    if task == 'semantic' and chosen and chosen[0] in annotated:
        chosen = list(dict.fromkeys(['background', *chosen]))
    wanted = chosen[task == 'semantic' :]
    unknown = [name for name in wanted if name not in annotated]
    if unknown and (unknown == wanted or not (scoring or set(unknown) <= set(kept))):
        raise UsageError(
            f'{source_of(data.measured)} has no boxes of the classes {unknown}. '
            f'Choose --classes from: {some(available, 100)}'
        )
    return chosen


def name_masks(
    data: Data,
    parts: Sequence[Data],
    given: list[str],
    usual: Sequence[str],
    kept: list[str],
    may_be_binary: bool,
) -> None:
    """Set the classes of label maps, and number each part's values as those classes.

    A part's own names serve unless others are `given`, or the `usual` ones are quite different.
    """
    others = kept or next((part.classes for part in parts if part.classes), [])
    order: list[str] = [] if given else list(kept)
    for part in parts:
        shared = {*map(_key, part.classes)} & {*map(_key, usual)} - {'background'}
        has_own = part.classes and (shared or kept) and may_be_binary  # else mmseg skips its 0
        names = given or (usual if usual and not has_own else part.classes or others)
        name_values(part, names, data.notes, may_be_binary)
        if not order and not given and {*map(_key, part.classes)} <= {*map(_key, usual)}:
            order += usual
        taken = set(map(_key, order))
        order += [name for name in part.classes if _key(name) not in taken]
    if len(parts) == 1 and order == data.classes:
        return
    for part in parts if len(order) <= IGNORED else ():
        renumber(part, order)
    data.task, data.classes, data.mask_lookup = 'semantic', order, np.arange(256, dtype=np.uint8)


def renumber(data: Data, classes: list[str]) -> None:
    """Give each class the number that its name has in `classes`. Any other is ignored."""
    if (lookup := data.mask_lookup) is not None:
        places = {_key(name): number for number, name in enumerate(classes)}
        numbers = np.full(256, IGNORED, np.uint8)
        numbers[: len(data.classes)] = [places.get(_key(name), IGNORED) for name in data.classes]
        numbers, data.mask_lookup = numbers[lookup], np.arange(256, dtype=np.uint8)
        for item in data.items:
            values = sorted(item.mask_values)
            for lost in (v for v in values if numbers[v] == IGNORED != lookup[v]):
                name = data.classes[lookup[lost]]
                data.notes.add(f'regions left out: of the unlisted class {name!r}', item.mask)
            if numbers[values].tolist() != values:
                own = slice(None) if item.mask_numbers is None else item.mask_numbers
                item.mask_numbers, item.is_stock_mask = numbers[own], False
                item.mask_values = frozenset(numbers[values].tolist())
    data.classes = classes


def _plain(name: str) -> str:
    return ' '.join(unicodedata.normalize('NFC', name).split())


def _key(name: str) -> str:
    """Return what a class of pixels is matched by. Each tool spells the background its own way."""
    return 'background' if name.strip('_').lower() == 'background' else _plain(name)
