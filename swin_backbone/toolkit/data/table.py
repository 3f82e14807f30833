"""The table that says what will be trained on, and what is left out."""

from __future__ import annotations

from collections import Counter

from ... import log
from .labels import Data
from .masks import classes_in

_MOST_ROWS = 24


def report(data: Data) -> None:
    """One message, which is a warning if anything is left out or doubtful."""
    counts = [_counts(data, split) for split in data.splits]
    totals = {name: counts[0][name] for name in data.classes}
    for name, total in totals.items():
        if counts[0] and not total:
            data.notes.add(f'classes never occur in {next(iter(data.splits))}', name)
    # Of many classes, the rarest are those to look at.
    shown = set(sorted(totals, key=totals.__getitem__)[:_MOST_ROWS])
    unit = 'images with' if data.task == 'semantic' else 'objects of'
    rows: list[tuple[list, str]] = [
        (list(data.splits), ''),
        ([len(items) for items in data.splits.values()], 'images'),
        *(([c[name] for c in counts], f'{unit} {name}') for name in totals if name in shown),
    ]
    if hidden := totals.keys() - shown:
        sums = [sum(column[name] for name in hidden) for column in counts]
        rows.append((sums, f'{unit} the {len(hidden)} commoner classes, summed'))
    if data.task != 'semantic':
        empty = [sum(not item.class_names() for item in items) for items in data.splits.values()]
        rows += [(empty, 'images without objects')] if any(empty) else []

    lines = [f'Data: {data.path} ({data.format})']
    lines += [''.join(f'{cell:>9}' for cell in cells) + f'  {text}' for cells, text in rows]
    if data.held_out_from:
        lines.append(
            '  There is no val split, so one is drawn by a fixed seed and saved with the run'
        )
    notes = data.notes.counts.most_common()
    for reason, count in notes[:_MOST_ROWS]:
        first = str(data.notes.first[reason]).removeprefix(f'{data.path}/')
        lines.append(f'{count:>9}  {reason} (first: {first})')
    if rest := notes[_MOST_ROWS:]:
        lines.append(f'{sum(count for _, count in rest):>9}  more, for {len(rest)} other reasons')
    (log.warning if notes else log.info)('\n'.join(map(str.rstrip, lines)))


def _counts(data: Data, split: str) -> Counter[str]:
    items = data.splits[split]
    if data.task == 'semantic':
        return Counter(name for item in items for name in classes_in(data, item))
    return Counter(shape.name for item in items for shape in item.shapes if not shape.is_crowd)
