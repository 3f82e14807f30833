"""Finding which class each value or colour in one data set's masks means."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...errors import UsageError
from ..wording import short_list
from . import mask_colours, shades
from .labels import IGNORE_INDEX, Data, Mask
from .mask_colours import GREYS, MOST_UNNAMED
from .notes import Notes
from .object_numbers import may_number_objects

_LEAST_GAP_OF_GREYS = 8  # values that are so far apart were chosen to be seen
_LEAST_SHADES = 4  # in the middle of a soft edge. Fewer could be thin classes
_AS_OBJECTS = 'If they number the objects of one class, give --mask-values objects'


def name_values(
    data: Data, names: Sequence[str], *, are_of_flag: bool, asked: str | None, may_be_binary: bool
) -> Data:
    """Return the data with a class for each value of its masks: `names`, or made-up ones.

    Args:
        are_of_flag: Whether the user gave the names for just these masks.
        asked: `--mask-values`. Without it, masks that have two readings raise a UsageError.
    """
    if asked == 'foreground':
        return _as_binary(data.map_masks(_with_foreground), names, 'a foreground')
    if not asked and may_be_binary:
        hardened = _without_soft_edges(data, names)
        if hardened:
            return _as_binary(hardened, names, 'two colours, with soft edges')
    if mask_colours.colours_decide(data, names):
        if not (asked or names or data.colour_names):
            _check_not_blended(data)
        data, names = mask_colours.number_by_colour(data, names)
        return _as_class_numbers(data, names)

    values = sorted(frozenset().union(*(mask.values for mask in data.masks)))
    named_values = _values_in_names(names)
    if named_values and set(values) <= {*named_values, IGNORE_INDEX}:
        return _renumbered(data, dict(zip(named_values, names)))
    if may_be_binary and IGNORE_INDEX in values and set(values) <= {0, IGNORE_INDEX}:
        data = data.map_masks(_with_foreground)
        return _as_binary(data, names, 'only the values 0 and 255')
    if not asked:
        _check_one_encoding(data, values, names)
    spaced = _spaced_values(data, values, names, are_of_flag, asked) if may_be_binary else None
    if spaced:
        if not (asked or names):
            _check_not_blended(data)
        return _renumbered(data, dict(zip(spaced, names or map(_made_up_name, spaced))))
    if not names:
        names = _made_up_names(data, values, asked)
    return _as_class_numbers(data, names)


def check_mask_values(mask: Mask, classes: Sequence[str], ignored: Collection[int] = ()) -> None:
    """Raise a UsageError if the mask has a value that is no class."""
    unknown = sorted(mask.values - {IGNORE_INDEX, *ignored, *range(len(classes))})
    if unknown:
        raise UsageError(
            f'{mask.path} has the values {short_list(unknown)}, but the {len(classes)} classes '
            f'({short_list(classes)}) are numbered from 0 to {len(classes) - 1}. '
            'The background is a class too'
        )


def _as_class_numbers(data: Data, names: Sequence[str]) -> Data:
    notes = Notes()
    for mask in data.masks:
        check_mask_values(mask, names)
        if mask.values == {0, IGNORE_INDEX}:
            reason = 'masks have only 0 and 255. As other masks have class numbers, 255 is ignored'
            notes.add(reason, mask.path)
    return replace(data, classes=names).with_notes(notes)


def _as_binary(data: Data, names: Sequence[str], contents: str) -> Data:
    if names and len(names) != 2:
        raise UsageError(
            f'the masks in {data.path} have {contents}, which make two classes, '
            f'but the classes are {short_list(names)}. Give --classes background NAME'
        )
    classes = names or ('background', 'foreground')
    return replace(data, classes=classes, format=f'{data.format}, which have {contents}')


def _renumbered(data: Data, name_of_value: Mapping[int, str]) -> Data:
    """Return the data with these classes, numbered in their order. Any other value is ignored."""
    numbers = {value: number for number, value in enumerate(name_of_value)}
    table = bytes(numbers.get(value, IGNORE_INDEX) for value in range(256))
    meanings = short_list([f'{value} is {name}' for value, name in name_of_value.items()], 20)
    data = data.map_masks(lambda mask: mask.renumbered(table))
    return replace(data, classes=[*name_of_value.values()], format=f'{data.format}: {meanings}')


def _with_foreground(mask: Mask) -> Mask:
    """Return the mask with 1 for all but its background, which is black or the value 0."""
    if mask.colours and not mask.is_plain:
        colours = mask_colours.all_colours(mask)
        return mask.renumbered(bytes(colour != GREYS[0] for colour in colours))
    return mask.renumbered(bytes(value > 0 for value in range(256)))


def _without_soft_edges(data: Data, names: Sequence[str]) -> Data | None:
    """Round each shade to the nearer of two colours. None if the masks are not of that kind."""
    colours, solid = mask_colours.occurring(data)
    if len(names) >= len(colours) - 1 > 2 or colours <= data.colour_names.keys():
        return None
    rgb, solid_rgb = shades.rgb_of(sorted(colours)), shades.rgb_of(sorted(solid))
    ends = shades.ends_of(rgb, solid_rgb)
    if ends is None or shades.in_the_middle(solid_rgb, ends).any():
        return None
    middle = shades.fractions(rgb[shades.in_the_middle(rgb, ends)], ends)
    if len(middle) < _LEAST_SHADES or middle.max() < 0.4:  # class numbers, and 255
        return None

    def harden(mask: Mask) -> Mask:
        along = shades.fractions(shades.rgb_of(mask_colours.all_colours(mask)), ends)
        return mask.renumbered((along >= 0.5).astype(np.uint8).tobytes())

    return data.map_masks(harden)


def _check_not_blended(data: Data) -> None:
    colours, solid = mask_colours.occurring(data)
    blends = shades.blends_among(colours, solid) if len(solid) <= MOST_UNNAMED else []
    if len(blends) > 1:
        raise UsageError(
            f'the masks in {data.path} have thin lines of {short_list(blends)}, which lie between '
            'their other colours. If those are soft edges, save the masks without smoothing, or '
            'for a single class give --mask-values foreground. If they are classes, give '
            '--mask-values classes'
        )


def _check_one_encoding(data: Data, values: list[int], names: Sequence[str]) -> None:
    """Refuse masks of which some may mark the foreground with 1, and others with 255."""
    if set(values) - {0} != {1, IGNORE_INDEX} or len(names) > 2:
        return
    ones, whites = ([mask for mask in data.masks if n in mask.values] for n in (1, IGNORE_INDEX))
    has_both = any(IGNORE_INDEX in mask.values for mask in ones)
    if not has_both and any(0 in mask.values for mask in whites):
        raise UsageError(
            f'{ones[0].path} has the value 1, and {whites[0].path} has 255 in its place. If both '
            'mark the object, give --mask-values foreground. If 255 means "ignore", give '
            '--mask-values classes'
        )


def _spaced_values(
    data: Data, values: list[int], names: Sequence[str], are_of_flag: bool, asked: str | None
) -> list[int] | None:
    """Return the value of each class, if they are not 0, 1, 2 but such as 0, 128, 255."""
    below = [value for value in values if value != IGNORE_INDEX]
    if not below or below[-1] < (len(names) or len(below)):
        return None
    gaps = np.diff(below).tolist() or [below[0]]
    are_greys = min(gaps) >= _LEAST_GAP_OF_GREYS
    no_data = {mask.no_data for mask in data.masks}
    skips_only_no_data = set(range(below[-1])) - set(below) <= no_data
    if not (are_greys or skips_only_no_data or are_of_flag or asked):
        return None
    white_is_a_class = are_greys and IGNORE_INDEX - below[-1] <= 2 * max(gaps)
    likely = values if white_is_a_class else below
    if not names:
        if are_greys and likely != values and not asked:
            raise UsageError(
                f'the masks in {data.path} have the values {short_list(values, 8)}, where 255 may '
                f'be a class or mean "ignore". Name the {len(values)} or the {len(below)} classes '
                'in that order with --classes'
            )
        return likely if asked or len(likely) <= MOST_UNNAMED else None
    if len(names) == len(likely):
        return likely
    if are_greys and are_of_flag and len(names) == len(values):
        return values
    if are_greys:
        raise UsageError(
            f'the masks in {data.path} have the values {short_list(values, 8)}, but the classes '
            f'are {short_list(names)}. Name each value in that order with --classes. '
            'The background is a class too'
        )
    return None


def _made_up_name(value: int) -> str:
    return f'class_{value}' if value else 'background'


def _values_in_names(names: Sequence[str]) -> list[int]:
    """Return the values of names that were made up for spaced ones, such as `class_128`."""
    if not all(re.fullmatch(r'background|class_[1-9]\d*', name) for name in names):
        return []
    values = [int(name.partition('_')[2] or 0) for name in names]
    return values if max(values, default=0) >= len(values) else []


def _made_up_names(data: Data, values: list[int], asked: str | None) -> list[str]:
    """Name class numbers, unless they could as well be something else."""
    numbers = [value for value in values if value != IGNORE_INDEX]
    start = f'the masks in {data.path} have the values {short_list(numbers, 8)}'
    as_classes = 'If they are classes, name each with --classes, or give --mask-values classes'
    if not asked and (len(numbers) > MOST_UNNAMED or numbers != list(range(len(numbers)))):
        raise UsageError(f'{start}. {as_classes}. {_AS_OBJECTS}')
    if not asked and may_number_objects(data):
        raise UsageError(
            f'{start}, counted from 1 in each mask, with one region for each. {_AS_OBJECTS}. '
            f'{as_classes}'
        )
    return [_made_up_name(value) for value in numbers] or ['background']
