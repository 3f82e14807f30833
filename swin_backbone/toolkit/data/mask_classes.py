"""Finding which class each value or colour in the masks means."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ...errors import UsageError
from ..wording import short_list
from .classes import ClassLists, normalised_name
from .labels import IDENTITY, IGNORE_INDEX, Data, Mask
from .masks import GREYS
from .merging import rejoined
from .notes import Notes

_MOST_UNNAMED = 20  # more values than this are shades of grey, or numbers of objects
_WHITE_TO_ONE = IDENTITY[:IGNORE_INDEX] + bytes([1])


def name_mask_classes(
    data: Data, parts: Sequence[Data], lists: ClassLists, may_be_binary: bool
) -> Data:
    """Return `data` with its classes, and with the masks of all its `parts` numbered as those.

    A part's own names serve, unless the flag gives others or the config's are quite different.

    Args:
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
        part = _name_values(part, names, may_be_binary)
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


def check_mask_values(mask: Mask, classes: Sequence[str], ignored: Collection[int] = ()) -> None:
    """Raise a UsageError if the mask has a value that is no class."""
    unknown = sorted(mask.values - {IGNORE_INDEX, *ignored, *range(len(classes))})
    if unknown:
        raise UsageError(
            f'{mask.path} has the values {short_list(unknown)}, but the {len(classes)} classes '
            f'({short_list(classes)}) are numbered from 0 to {len(classes) - 1}. '
            'The background is a class too'
        )


def _name_values(data: Data, names: Sequence[str], may_be_binary: bool) -> Data:
    """Return one data set with a class for each value of its masks: `names`, or made-up ones."""
    if _colours_decide(data, names):
        data, names = _number_by_colour(data, names)
    seen = frozenset().union(*(mask.values for mask in data.masks))
    if may_be_binary and IGNORE_INDEX in seen and seen <= {0, IGNORE_INDEX}:
        return _as_binary(data, names or ('background', 'foreground'))

    values = sorted(seen - {IGNORE_INDEX})
    if not names:
        if len(values) > _MOST_UNNAMED or values != list(range(len(values))):
            raise UsageError(
                f'the masks in {data.path} have the values {short_list(values, 8)}. A mask holds '
                'class numbers from 0 up. If these are class numbers, name each with --classes'
            )
        names = ['background', *(f'class_{value}' for value in values[1:])]
    notes = Notes()
    for mask in data.masks:
        check_mask_values(mask, names)
        if mask.values == {0, IGNORE_INDEX}:
            reason = 'masks have only 0 and 255. As other masks have class numbers, 255 is ignored'
            notes.add(reason, mask.path)
    return replace(data, classes=names).with_notes(notes)


def _as_binary(data: Data, names: Sequence[str]) -> Data:
    if len(names) != 2:
        raise UsageError(
            f'the masks in {data.path} have only the values 0 and 255, which make two classes, '
            f'but the classes are {short_list(names)}. Give --classes background NAME'
        )
    data = data.map_masks(lambda mask: mask.renumbered(_WHITE_TO_ONE))
    return replace(data, classes=names, format='masks of 0 and 255')


def _all_colours(mask: Mask) -> list[str]:
    """Return a colour for each of the 256 values. Those beyond the mask's palette are grey."""
    return [*mask.colours, *GREYS[len(mask.colours) :]]


def _palette(mask: Mask) -> dict[int, str]:
    """Return the colour of each value that occurs in a mask."""
    colours = _all_colours(mask)
    return {value: colours[value] for value in mask.stored_values - {IGNORE_INDEX}}


def _colours_in(data: Data) -> list[str]:
    """Return the colours that occur in the masks that are not grey."""
    palettes = (_palette(mask) for mask in data.masks if mask.colours)
    return sorted({colour for palette in palettes for colour in palette.values()})


def _colours_decide(data: Data, names: Sequence[str]) -> bool:
    """Whether a class is known by its colour, and not by the number that a file stores."""
    coloured = [mask for mask in data.masks if mask.colours]
    colours = _colours_in(data)
    if not all(mask.is_plain for mask in coloured) or not set(colours).isdisjoint(names):
        return True
    palettes = [_palette(mask) for mask in coloured]
    pairs = {pair for palette in palettes for pair in palette.items()}
    values = {value for value, _ in pairs}
    palettes_agree = len(values) == len(colours) == len(pairs)
    colours_are_distinct = all(len(set(one.values())) == len(one) for one in palettes)
    return colours_are_distinct and not palettes_agree


def _number_by_colour(data: Data, names: Sequence[str]) -> tuple[Data, Sequence[str]]:
    """Give each colour one number in all masks. Returns that data, and its classes."""
    colour_names = data.colour_names
    if not colour_names:
        colour_names = {colour: colour for colour in _colours_in(data)[:_MOST_UNNAMED]}
    if set(colour_names.values()) <= set(names):
        order = list(names)
    else:
        order = list(colour_names.values())
    numbers = {colour: order.index(name) for colour, name in colour_names.items()}
    if names and order != list(names) and not data.colour_names:
        numbers = {}  # nothing says which of the names each colour has

    def with_lookup(mask: Mask) -> Mask:
        unnamed = sorted(set(_palette(mask).values()) - set(numbers))
        if unnamed:
            raise UsageError(
                f'the masks tell classes by colour, and {mask.path} has {short_list(unnamed)}. '
                f'Name each in a labelmap.txt in {data.path}, with lines such as road:128,64,128'
            )
        lookup = [numbers.get(colour, IGNORE_INDEX) for colour in _all_colours(mask)]
        lookup = [min(number, IGNORE_INDEX) for number in lookup]  # so many are refused later
        return replace(mask, lookup=bytes(lookup), is_plain=False)

    return data.map_masks(with_lookup), names or order


def _key(name: str) -> str:
    """Return what a class of pixels is matched by. Each tool spells the background its own way."""
    return 'background' if name.strip('_').lower() == 'background' else normalised_name(name)


def _keys(names: Sequence[str]) -> set[str]:
    return set(map(_key, names))
