"""A confusion matrix: which class is taken for which, and the rates that follow from that."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...files import replacing
from ..tables import MOST_ROWS, table_text


class ConfusionMatrix:
    """Labelled classes in rows, and predicted ones in columns.

    Args:
        counts: (N, 3): a labelled class, a predicted class, and how often.
        of_objects: Adds a last row for false positives, and a last column for missed objects.
    """

    def __init__(self, counts: np.ndarray, classes: Sequence[str], of_objects: bool) -> None:
        unnamed = range(len(classes), counts[:, :2].max() + 1)
        self.classes = (*classes, *(f'class {index}' for index in unnamed))
        self.names = [*self.classes, '(nothing)'] if of_objects else list(self.classes)
        self._cells = np.zeros((len(self.names), len(self.names)), int)
        np.add.at(self._cells, (counts[:, 0], counts[:, 1]), counts[:, 2])

    def text(self) -> str:
        header, *rows = self._rows()
        return table_text(header, rows)

    def write_csv(self, file: Path) -> None:
        with replacing(file) as partial, partial.open('w', newline='', encoding='utf-8') as stream:
            csv.writer(stream).writerows(self._rows())

    def rates_text(self) -> str:
        """Return a table of precision, recall and F1, for each class and over all objects."""
        cells = self._cells
        counts = np.c_[cells.sum(1), cells.sum(0), cells.diagonal()][: len(self.classes)]
        rows = []
        for name, row in [*zip(self.classes[:MOST_ROWS], counts), ('(all)', counts.sum(0))]:
            labelled, predicted, correct = row
            totals = predicted, labelled, (predicted + labelled) / 2
            rates = (f'{correct / total:.3f}' if total else '-' for total in totals)
            rows.append([name, labelled, predicted, *rates])
        return table_text(['class', 'labelled', 'predicted', 'precision', 'recall', 'F1'], rows)

    def _rows(self) -> list[list[object]]:
        body = [[name, *row] for name, row in zip(self.names, self._cells.tolist())]
        return [['labelled \\ predicted', *self.names], *body]
