"""A benchmark's results as a table, JSON and a plot."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure

from ...files import replacing
from .measure import Result


def gain(baseline: Result, result: Result, column: str) -> float | None:
    """How many times faster or smaller. Times are compared round by round."""
    if column in result.seconds and column in baseline.seconds:
        return median(b / r for b, r in zip(baseline.seconds[column], result.seconds[column]))
    if column in result.mebibytes and column in baseline.mebibytes:
        return baseline.mebibytes[column] / result.mebibytes[column]
    return None


def table(results: Sequence[Result]) -> str:
    """One case, in Markdown. The first contender that ran is the baseline."""
    ran = _ran(results)
    columns = _columns(ran)
    rows = [[results[0].case, *columns]]
    rows += [
        [result.name, *(_cell(ran[0], result, column) for column in columns)] for result in ran
    ]
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ['-' * width for width in widths])
    lines = ['| ' + ' | '.join(map(str.ljust, row, widths)) + ' |' for row in rows]
    lines.append(f'Median (fastest to slowest), and times better than {ran[0].name}.')
    return '\n'.join(lines + [f'Skipped {r.name}: {r.skipped}' for r in results if r.skipped])


def write(cases: Sequence[Sequence[Result]], conditions: dict[str, Any], folder: Path) -> None:
    with replacing(folder / 'benchmark.json') as partial:
        results = [asdict(result) for case in cases for result in case]
        partial.write_text(json.dumps(dict(conditions=conditions, results=results), indent=1))

    columns = _columns([result for case in cases for result in case])
    figure = Figure(
        figsize=(1.5 + 3.5 * len(columns), 0.5 + 2.8 * len(cases)), layout='constrained'
    )
    figure.suptitle(', '.join(str(conditions[key]) for key in ('model', 'dtype', 'hardware')))
    grid = figure.subplots(len(cases), len(columns), squeeze=False, sharey='row')
    for row, ran in zip(grid, map(_ran, cases)):
        for axes, column in zip(row, columns):
            gains = [gain(ran[0], result, column) or 0 for result in ran]
            colours = ['C1' if result.name.startswith('ours') else 'C7' for result in ran]
            bars = axes.barh([result.name for result in ran], gains, color=colours)
            axes.bar_label(bars, [f'{value:.2f}' if value else '' for value in gains], padding=2)
            axes.set(title=f'{column}, {ran[0].case}', xlabel=f'times better than {ran[0].name}')
            axes.margins(x=0.18)
    with replacing(folder / 'benchmark.png') as partial:
        figure.savefig(partial)


def _ran(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.seconds]


def _columns(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(key for r in results for key in (*r.seconds, *r.mebibytes)))


def _cell(baseline: Result, result: Result, column: str) -> str:
    if column in result.seconds:
        ms = [1000 * seconds for seconds in result.seconds[column]]
        digits = 1 if median(ms) < 100 else 0
        text = f'{median(ms):.{digits}f} ms ({min(ms):.{digits}f} to {max(ms):.{digits}f})'
    elif column in result.mebibytes:
        text = f'{result.mebibytes[column]:.0f} MiB'
    else:
        return ''
    ratio = gain(baseline, result, column)
    return text if ratio is None else f'{text} {ratio:.2f}x'
