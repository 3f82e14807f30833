"""A benchmark's results as a table, JSON and a plot."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import median

import torch
from matplotlib.figure import Figure

from ... import processor
from ..overwriting import output_file
from ..tables import table_text
from .counts import COPIES
from .measure import LINEAR_LAYERS, PEAK, SAVED, YARDSTICKS, Result


def hardware(device: torch.device) -> str:
    """The name of the GPU, or of the processor with its vector unit and torch's threads."""
    if device.type == 'cuda':
        return torch.cuda.get_device_name(device)
    vectors = torch.backends.cpu.get_cpu_capability()
    return f'{processor.name()} ({vectors}), {torch.get_num_threads()} threads'


def gain(baseline: Result, result: Result, column: str) -> float | None:
    """How many times faster or smaller than the baseline. Times are compared round by round."""
    pairs = zip(_figures(baseline).get(column, ()), _figures(result).get(column, ()))
    ratios = [theirs / ours for theirs, ours in pairs if theirs and ours]
    return median(ratios) if ratios else None


def table(results: Sequence[Result]) -> str:
    """One case's results in Markdown, with notes below."""
    ran = {result.name: result for result in results if result.seconds}
    columns = _columns(results)
    rows = [[name, *(_cell(r, results, column) for column in columns)] for name, r in ran.items()]
    lines = [table_text([results[0].case, *columns], rows, markdown=True), '']
    likes = ''
    if any(name.endswith(('with_cp', 'accelerated')) for name in ran):
        likes = '; a variant is compared with its own kind'
    if ran:
        lines.append(f'Median (fastest to slowest), and times better than {[*ran][0]}{likes}.')
    for other in filter(ran.get, (LINEAR_LAYERS, 'openvino')):
        times = [f'{gain(ran["ours"], ran[other], t):.2f}x in {t}' for t in ran[other].seconds]
        lines.append(f'Our time over that of {other}: {" and ".join(times)}.')
    if PEAK in ran:
        shares = [f'{gain(ran[PEAK], ran["ours"], t):.0%} in {t}' for t in ran[PEAK].seconds]
        lines.append(f'Our share of the peak: {" and ".join(shares)}.')
    return '\n'.join(lines + [f'Skipped {r.name}: {r.skipped}' for r in results if r.skipped])


def write(cases: Sequence[Sequence[Result]], conditions: Mapping[str, object], out: Path) -> None:
    """Write benchmark.json and benchmark.png into the folder `out`."""
    results = [result for case in cases for result in case]
    with output_file(out / 'benchmark.json') as partial:
        content = dict(conditions=conditions, results=[*map(asdict, results)])
        partial.write_text(json.dumps(content, indent=1))
    ran = [result for result in results if result.seconds]
    if ran:
        figure = _plot(ran)
        figure.suptitle(', '.join(str(conditions[key]) for key in ('model', 'dtype', 'hardware')))
        with output_file(out / 'benchmark.png') as partial:
            figure.savefig(partial)


def _plot(results: Sequence[Result]) -> Figure:
    """A panel for each column. A bar is a contender's worst case, and its pale part the best."""
    columns = [column for column in _columns(results) if column not in (SAVED, COPIES)]
    names = list(dict.fromkeys(result.name for result in results))
    inches = 1.6 + 2.9 * len(columns), 1.5 + 0.27 * len(names)
    figure = Figure(inches, layout='constrained')
    sizes = '; '.join(dict.fromkeys(result.case for result in results))
    baseline = 'its own library' if any('accelerated' in name for name in names) else names[0]
    figure.supxlabel(f'Times better than {baseline}, worst to best over {sizes}', fontsize='medium')
    (panels,) = figure.subplots(1, len(columns), squeeze=False, sharey=True)
    for axes, column in zip(panels, columns):
        for row, name in enumerate(names):
            found = (gain(_baseline(r, results), r, column) for r in results if r.name == name)
            gains = sorted(filter(None, found))
            if gains:
                is_ours = 'ours' in name or 'accelerated' in name
                colour = 'C1' if is_ours else 'C0' if name in YARDSTICKS else 'C7'
                axes.barh(row, gains[0], color=colour)
                best = axes.barh(row, gains[-1], color=colour, alpha=0.35)
                label = ' to '.join(dict.fromkeys(f'{gains[i]:.1f}' for i in (0, -1)))
                axes.bar_label(best, [label], padding=3)
        axes.set_yticks(range(len(names)), names)
        axes.set(title=column, ylim=(len(names) - 0.4, -0.6), xmargin=0.45)
        axes.spines[['top', 'right']].set_visible(False)
    return figure


def _baseline(result: Result, results: Sequence[Result]) -> Result:
    """What a result is compared with: a variant's like, or else the first that ran on its case."""
    library, _, variant = result.name.partition(', ')
    ran = [other for other in results if other.seconds and other.case == result.case]
    like = {'with_cp': 'mmdet, with_cp', 'accelerated': library}.get(variant, ran[0].name)
    return next((other for other in ran if other.name == like), Result(result.case, like))


def _figures(result: Result) -> dict[str, list[float]]:
    """Every column's values: one for each round of a time, and otherwise one."""
    others = {**result.mebibytes, **result.counts}
    return {**result.seconds, **{column: [value] for column, value in others.items()}}


def _columns(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(column for result in results for column in _figures(result)))


def _cell(result: Result, results: Sequence[Result], column: str) -> str:
    if column in result.seconds:
        ms = [1000 * seconds for seconds in result.seconds[column]]
        digits = 1 if median(ms) < 100 else 0
        text = f'{median(ms):.{digits}f} ms ({min(ms):.{digits}f} to {max(ms):.{digits}f})'
    elif column in result.mebibytes:
        text = f'{result.mebibytes[column]:.0f} MiB'
    else:
        text = str(result.counts.get(column, ''))
    ratio = gain(_baseline(result, results), result, column)
    return text if ratio is None else f'{text} {ratio:.2f}x'
