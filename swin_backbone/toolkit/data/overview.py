"""The table that says what will be trained on, and what is left out."""

from __future__ import annotations

from collections import Counter

from ... import log
from ..tables import table_text
from .labels import Data, Item
from .masks import classes_in

_MOST_ROWS = 24
_WORTH_A_WARNING = 0.01  # notes of one reason, as a share of the images


def report(data: Data) -> None:
    """Log the table. What is left out or doubtful is a warning, unless it is rare."""
    counts, measured = [_counts(data, items) for items in data.splits.values()], [*data.splits][0]
    for name in data.classes if counts[0] else ():
        data.notes.add(f'classes never occur in {measured}', name, not counts[0][name])
    hidden = set(sorted(data.classes, key=counts[0].__getitem__)[_MOST_ROWS:])  # the commonest
    unit = 'images with' if data.task == 'semantic' else 'objects of'
    rows = [[*map(len, data.splits.values()), 'images']]
    rows += [[*(c[n] for c in counts), f'{unit} {n}'] for n in data.classes if n not in hidden]
    if hidden:
        sums = (sum(column[name] for name in hidden) for column in counts)
        rows.append([*sums, f'{unit} the {len(hidden)} commoner classes, summed'])
    empty = [sum(not item.class_names() for item in items) for items in data.splits.values()]
    if any(empty) and data.task != 'semantic':
        rows.append([*empty, 'images without objects'])
    table = table_text([*data.splits, ''], rows, left=[len(counts)])
    lines = [f'Data: {data.path} ({data.format})', table]
    if data.held_out_from:
        lines.append('There is no val split, so a fixed seed draws one, which the run keeps')

    warnings: list[str] = []
    for reason, count in data.notes.counts.most_common(_MOST_ROWS):
        first = str(data.notes.first[reason]).removeprefix(f'{data.path}/')
        is_rare = count < _WORTH_A_WARNING * len(data.items)
        (lines if is_rare else warnings).append(f'{count:>5}  {reason} (first: {first})')
    if rest := dict(data.notes.counts.most_common()[_MOST_ROWS:]):
        warnings.append(f'{sum(rest.values()):>5}  more, for {len(rest)} other reasons')
    log.info('\n'.join(lines))
    if warnings:
        log.warning('\n'.join(['Some of the data is left out or doubtful:', *warnings]))


def _counts(data: Data, items: list[Item]) -> Counter[str]:
    if data.task == 'semantic':
        return Counter(name for item in items for name in classes_in(data, item))
    return Counter(shape.name for item in items for shape in item.shapes if not shape.is_crowd)
