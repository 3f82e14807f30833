"""A benchmark's results as a table, JSON and a plot."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

import torch
from matplotlib.figure import Figure

from ... import processor
from ...files import replacing
from .counts import COPIES
from .measure import LIMIT, SAVED, Result


def gain(baseline: Result, result: Result, column: str) -> float | None:
    """How many times faster or smaller. Times are compared round by round."""
    if column in result.seconds and column in baseline.seconds:
        return median(b / r for b, r in zip(baseline.seconds[column], result.seconds[column]))
    if column in result.mebibytes and column in baseline.mebibytes:
        return baseline.mebibytes[column] / result.mebibytes[column]
    if result.counts.get(column) and baseline.counts.get(column):
        return baseline.counts[column] / result.counts[column]
    return None


def baseline_of(result: Result, results: Sequence[Result]) -> Result:
    """Like is compared with like. Otherwise the baseline is the first contender that ran."""
    library, _, variant = result.name.partition(', ')
    twins = {'with_cp': 'mmdet, with_cp', 'accelerated': library}
    if variant in twins:
        absent = Result(result.case, twins[variant])  # which gives no gain
        return next((other for other in results if other.name == absent.name), absent)
    return results[0]


def table(results: Sequence[Result]) -> str:
    """One case, in Markdown."""
    ran = _ran(results)
    columns = _columns(ran)
    rows = [[results[0].case, *columns]]
    rows += [[r.name, *(_cell(baseline_of(r, ran), r, column) for column in columns)] for r in ran]
    lines = markdown(rows)
    twinned = [r for r in ran if r.name.endswith(('with_cp', 'accelerated'))]
    likes = '; a variant is compared with its like' * bool(twinned)
    lines += ['', f'Median (fastest to slowest), and times better than {ran[0].name}{likes}.']
    named = {result.name: result for result in ran}
    for other in filter(named.get, (LIMIT, 'openvino')):
        ratios = {task: gain(named['ours'], named[other], task) for task in named[other].seconds}
        times = ' and '.join(f'{ratio:.2f}x in {task}' for task, ratio in ratios.items())
        lines.append(f'Our time over that of {other}: {times}.')
    return '\n'.join(lines + [f'Skipped {r.name}: {r.skipped}' for r in results if r.skipped])


def markdown(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows = [rows[0], ['-' * width for width in widths], *rows[1:]]
    return ['| ' + ' | '.join(map(str.ljust, row, widths)) + ' |' for row in rows]


def write(cases: Sequence[Sequence[Result]], conditions: dict[str, Any], folder: Path) -> None:
    with replacing(folder / 'benchmark.json') as partial:
        results = [asdict(result) for case in cases for result in case]
        partial.write_text(json.dumps(dict(conditions=conditions, results=results), indent=1))

    with replacing(folder / 'benchmark.png') as partial:
        _plot([_ran(case) for case in cases], conditions).savefig(partial)


def _plot(cases: Sequence[Sequence[Result]], conditions: dict[str, Any]) -> Figure:
    """A panel for each measure. A bar is a contender's worst case, and its pale part the best."""
    everyone = [result for case in cases for result in case]
    columns = [column for column in _columns(everyone) if column not in (SAVED, COPIES)]
    names = list(dict.fromkeys(result.name for result in everyone))
    figure = Figure(
        figsize=(1.6 + 2.9 * len(columns), 1.5 + 0.27 * len(names)), layout='constrained'
    )
    figure.suptitle(', '.join(str(conditions[key]) for key in ('model', 'dtype', 'hardware')))
    sizes = '; '.join(case[0].case for case in cases)
    baseline = 'its own library' if any('accelerated' in name for name in names) else names[0]
    figure.supxlabel(f'Times better than {baseline}, worst to best over {sizes}', fontsize='medium')
    for axes, column in zip(
        figure.subplots(1, len(columns), squeeze=False, sharey=True)[0], columns
    ):
        for row, name in enumerate(names):
            found = (gain(baseline_of(r, c), r, column) for c in cases for r in c if r.name == name)
            if gains := sorted(filter(None, found)):
                is_ours = 'ours' in name or 'accelerated' in name
                colour = 'C1' if is_ours else 'C0' if name == LIMIT else 'C7'
                axes.barh(row, gains[0], color=colour)
                label = ' to '.join(dict.fromkeys(f'{gains[i]:.1f}' for i in (0, -1)))
                axes.bar_label(
                    axes.barh(row, gains[-1], color=colour, alpha=0.35), [label], padding=3
                )
        axes.set(
            title=column, yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.4, -0.6)
        )
        axes.margins(x=0.45)
        axes.spines[['top', 'right']].set_visible(False)
    return figure


def _ran(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.seconds]


def _columns(results: Sequence[Result]) -> list[str]:
    return list(
        dict.fromkeys(key for r in results for key in (*r.seconds, *r.mebibytes, *r.counts))
    )


def _cell(baseline: Result, result: Result, column: str) -> str:
    if column in result.seconds:
        ms = [1000 * seconds for seconds in result.seconds[column]]
        digits = 1 if median(ms) < 100 else 0
        text = f'{median(ms):.{digits}f} ms ({min(ms):.{digits}f} to {max(ms):.{digits}f})'
    elif column in result.mebibytes:
        text = f'{result.mebibytes[column]:.0f} MiB'
    elif column in result.counts:
        text = str(result.counts[column])
    else:
        return ''
    ratio = gain(baseline, result, column)
    return text if ratio is None else f'{text} {ratio:.2f}x'


def hardware(device: torch.device) -> str:
    if device.type == 'cuda':
        return torch.cuda.get_device_name(device)
    vectors = torch.backends.cpu.get_cpu_capability()
    return f'{processor.name()} ({vectors}), {torch.get_num_threads()} threads'
