"""Tables as text, for the terminal, the log and Markdown files."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

MOST_ROWS = 100  # of classes, on the terminal


def table_text(
    header: Sequence[object],
    rows: Iterable[Sequence[object]],
    left: Iterable[int] = (0,),
    markdown: bool = False,
) -> str:
    """Lay out the rows under the header. Columns align right, except those numbered in `left`."""
    table = Table(box=box.MARKDOWN if markdown else None, pad_edge=markdown)
    for number, title in enumerate(header):
        table.add_column(Text(str(title)), justify='left' if number in left else 'right')
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))  # a name in brackets is not markup
    output = io.StringIO()
    Console(file=output, width=10_000, color_system=None, force_jupyter=False).print(table)
    return '\n'.join(line.rstrip() for line in output.getvalue().splitlines() if line.strip())
