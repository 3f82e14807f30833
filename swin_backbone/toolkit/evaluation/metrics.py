"""Showing an evaluator's metrics: the main ones in a line, and each class's in a table."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

from mmengine.evaluator import Evaluator

from ..tables import MOST_ROWS, table_text
from ..terminal import log_only

_ENDINGS_OF_DETAILS = ('_s', '_m', '_l', 'time', '_precision')


class QuietEvaluator(Evaluator):
    """Sends what its metrics print to the log."""

    def evaluate(self, size: int) -> dict:
        with log_only():
            return super().evaluate(size)


def main_metrics(metrics: Mapping[str, Any] | None) -> dict[str, float]:
    """Return the metrics, without those for one size of object, or for one class."""
    return {
        name: float(value)
        for name, value in (metrics or {}).items()
        if isinstance(value, numbers.Real) and not name.endswith(_ENDINGS_OF_DETAILS)
    }


def counting_all(name: str, metrics: Mapping[str, Any]) -> str:
    """Return the key of a metric's form for crowded images, such as `bbox_mAP@1000`, or `name`."""
    return next((key for key in metrics if key.startswith(f'{name}@')), name)


def metrics_text(metrics: Mapping[str, float]) -> str:
    """Return the metrics in one line. COCO's evaluator gives none if nothing was predicted."""
    return ', '.join(f'{name}: {value:.4g}' for name, value in metrics.items()) or 'nothing found'


def class_tables(evaluator: Evaluator) -> list[str]:
    """Return a table of each class's values, for each metric that keeps them in `by_class`."""
    tables = []
    for metric in evaluator.metrics:
        columns = getattr(metric, 'by_class', None)
        if not columns:
            continue
        names = list(next(iter(columns.values())))
        rows = [[name, *(f'{values[name]:.4g}' for values in columns.values())] for name in names]
        tables.append(table_text(['class', *columns], rows[:MOST_ROWS]))
        if len(rows) > MOST_ROWS:
            tables.append('The other classes are in the log')
    return tables
