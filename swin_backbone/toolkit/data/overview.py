"""Logging the table of what the data holds, and the notes on what is left out of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from ... import log
from ..tables import table_text
from ..wording import short_list
from .labels import Data, LabelledImage
from .notes import Note, Notes

_MOST_ROWS = 24
_WORTH_A_WARNING = 0.01  # the total of a note, as a share of the images


def log_overview(data: Data, more_notes: Iterable[Note] = ()) -> None:
    """Log the table and all notes. A note is a warning, unless its cases are rare.

    Args:
        more_notes: What a config's own settings leave out.
    """
    counts = [_class_counts(data, images) for images in data.splits.values()]
    lines = [f'Data: {data.path} ({data.format})', _table(data, counts)]
    if data.unused:
        lines.append(f'Not read: {short_list(data.unused, _MOST_ROWS)}')
    if data.held_out_from:
        lines.append(
            'There is no val split, so one is held out with a fixed seed. The run keeps it'
        )

    notes = Notes([*data.notes, *more_notes])
    main_counts, main_name = counts[0], next(iter(data.splits))
    for name in data.classes:
        if main_counts and not main_counts[name]:
            notes.add(f'classes never occur in {main_name}', name)

    warnings = []
    ranked = notes.most_common()
    for reason, first, total in ranked[:_MOST_ROWS]:
        line = f'{total:>5}  {reason} (first: {str(first).removeprefix(f"{data.path}/")})'
        if total < _WORTH_A_WARNING * len(data.images):
            lines.append(line)
        else:
            warnings.append(line)
    rest = ranked[_MOST_ROWS:]
    if rest:
        warnings.append(
            f'{sum(note.total for note in rest):>5}  more, for {len(rest)} other reasons'
        )
    log.info('\n'.join(lines))
    if warnings:
        log.warning('\n'.join(['Some of the data is left out or doubtful:', *warnings]))


def _table(data: Data, counts: list[Counter[str]]) -> str:
    """Return a column for each split. Of very many classes, the commonest share one row."""
    unit = 'images with' if data.task == 'semantic' else 'objects of'
    commonest = set(sorted(data.classes, key=lambda name: counts[0][name])[_MOST_ROWS:])
    rows: list[list[object]] = [[*map(len, data.splits.values()), 'images']]
    for name in data.classes:
        if name not in commonest:
            rows.append([*(column[name] for column in counts), f'{unit} {name}'])
    if commonest:
        sums = (sum(column[name] for name in commonest) for column in counts)
        rows.append([*sums, f'{unit} the {len(commonest)} commoner classes, summed'])
    empty = [sum(not one.single_instances for one in images) for images in data.splits.values()]
    if any(empty) and data.task != 'semantic':
        rows.append([*empty, 'images without objects'])
    return table_text([*data.splits, ''], rows, left=[len(counts)])


def _class_counts(data: Data, images: Sequence[LabelledImage]) -> Counter[str]:
    if data.task == 'semantic':
        return Counter(name for image in images for name in data.classes_in(image))
    return Counter(instance.name for image in images for instance in image.single_instances)
