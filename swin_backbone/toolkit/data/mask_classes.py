"""Choosing the classes of masks, and numbering those of several data sets alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .classes import ClassLists, normalised_name
from .labels import IDENTITY, IGNORE_INDEX, Data, Mask
from .mask_values import name_values
from .merging import rejoined
from .notes import Notes


def name_mask_classes(
    data: Data, parts: Sequence[Data], lists: ClassLists, asked: str | None, may_be_binary: bool
) -> Data:
    """Return `data` with its classes, and with the masks of all its `parts` numbered as those.

    A part's own names serve, unless the flag gives others or the config's are quite different.

    Args:
        asked: `--mask-values`.
        may_be_binary: False if mmseg ignores the value 0, so that 0 and 255 are not two classes.
    """
    fallback = lists.previous or next((list(part.classes) for part in parts if part.classes), [])
    config_keys = _keys(lists.config)
    classes = [] if lists.flag else list(lists.previous)
    named_parts = []
    for part in parts:
        shares_a_class = (_keys(part.classes) & config_keys) - {'background'}
        keeps_own_names = part.classes and (shares_a_class or lists.previous) and may_be_binary
        if lists.flag:
            names: Sequence[str] = lists.flag
        elif lists.config and not keeps_own_names:
            names = lists.config
        else:
            names = part.classes or fallback
        part = name_values(
            part, names, are_of_flag=bool(lists.flag), asked=asked, may_be_binary=may_be_binary
        )
        named_parts.append(part)

        if not classes and not lists.flag and _keys(part.classes) <= config_keys:
            classes += lists.config
        taken = _keys(classes)
        classes += [name for name in part.classes if _key(name) not in taken]

    has_these_numbers = len(parts) == 1 and classes == list(named_parts[0].classes)
    if not has_these_numbers and len(classes) <= IGNORE_INDEX:  # more are refused later
        named_parts = [with_classes(part, classes) for part in named_parts]
    return replace(rejoined(data, named_parts), task='semantic', classes=classes)


def with_classes(data: Data, classes: Sequence[str]) -> Data:
    """Return the data with these classes. Its masks follow by name, and ignore any other class."""
    if not data.has_masks:
        return replace(data, classes=classes)
    numbers = {_key(name): number for number, name in enumerate(classes)}
    new_numbers = [numbers.get(_key(name), IGNORE_INDEX) for name in data.classes]
    table = bytes(new_numbers).ljust(256, bytes([IGNORE_INDEX]))
    notes = Notes()

    def renumber(mask: Mask) -> Mask:
        for old in sorted(mask.values - {IGNORE_INDEX}):
            if table[old] == IGNORE_INDEX:
                name = data.classes[old]
                notes.add(f'regions left out: of the unlisted class {name!r}', mask.path)
        mask = mask.renumbered(table)
        if all((mask.lookup or IDENTITY)[value] == value for value in mask.stored_values):
            return replace(mask, lookup=None)  # so that mmseg can read the user's own file
        return mask

    return replace(data.map_masks(renumber), classes=classes).with_notes(notes)


def _key(name: str) -> str:
    """Return what a class of pixels is matched by. Each tool spells the background its own way."""
    return 'background' if name.strip('_').lower() == 'background' else normalised_name(name)


def _keys(names: Sequence[str]) -> set[str]:
    return set(map(_key, names))
