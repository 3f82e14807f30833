"""Masks that tell their classes by colour, and not by the numbers that their files store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...errors import UsageError
from ..wording import short_list
from .labels import IGNORE_INDEX, Data, Mask

GREYS = [f'#{value * 0x10101:06x}' for value in range(256)]
MOST_UNNAMED = 20  # more values than this are shades, or numbers of objects


def occurring(data: Data) -> tuple[set[str], set[str]]:
    """Return the colours and greys in all masks, and those of them that fill an area."""
    colours: set[str] = set()
    solid: set[str] = set()
    for mask in data.masks:
        palette = all_colours(mask)
        values = mask.stored_values - {IGNORE_INDEX} if mask.colours else mask.stored_values
        colours.update(palette[value] for value in values)
        solid.update(palette[value] for value in values & mask.solid_values)
    return colours, solid


def all_colours(mask: Mask) -> list[str]:
    """Return a colour for each of the 256 values. Those beyond the mask's palette are grey."""
    return [*mask.colours, *GREYS[len(mask.colours) :]]


def _palette(mask: Mask) -> dict[int, str]:
    """Return the colour of each value that occurs in a mask."""
    colours = all_colours(mask)
    return {value: colours[value] for value in mask.stored_values - {IGNORE_INDEX}}


def _colours_in(data: Data) -> list[str]:
    """Return the colours that occur in the masks that are not grey."""
    palettes = (_palette(mask) for mask in data.masks if mask.colours)
    return sorted({colour for palette in palettes for colour in palette.values()})


def colours_decide(data: Data, names: Sequence[str]) -> bool:
    """Whether a class is known by its colour, and not by the number that a file stores."""
    coloured = [mask for mask in data.masks if mask.colours]
    if not coloured:
        greys, _ = occurring(data)
        named = greys & data.colour_names.keys()
        return bool(named - {GREYS[0]}) and greys - named <= {GREYS[IGNORE_INDEX]}
    colours = _colours_in(data)
    if not all(mask.is_plain for mask in coloured) or not set(colours).isdisjoint(names):
        return True
    palettes = [_palette(mask) for mask in coloured]
    pairs = {pair for palette in palettes for pair in palette.items()}
    values = {value for value, _ in pairs}
    palettes_agree = len(values) == len(colours) == len(pairs)
    colours_are_distinct = all(len(set(one.values())) == len(one) for one in palettes)
    return colours_are_distinct and not palettes_agree


def number_by_colour(data: Data, names: Sequence[str]) -> tuple[Data, Sequence[str]]:
    """Give each colour one number in all masks. Returns that data, and its classes."""
    colour_names = data.colour_names
    if not colour_names:
        colour_names = {colour: colour for colour in _colours_in(data)[:MOST_UNNAMED]}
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
                f'Name each in a labelmap.txt in {data.path}, with lines such as road:128,64,128. '
                'If each colour is an object, give --mask-values objects'
            )
        lookup = [numbers.get(colour, IGNORE_INDEX) for colour in all_colours(mask)]
        lookup = [min(number, IGNORE_INDEX) for number in lookup]  # so many are refused later
        return replace(mask, lookup=bytes(lookup), is_plain=False)

    return data.map_masks(with_lookup), names or order
