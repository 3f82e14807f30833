"""Telling what the numbers in YOLO's rows mean. The format itself does not say."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ....errors import UsageError
from ...iterables import evenly_spaced

Row = Sequence[float]  # a class, and then its numbers
BOX_COLUMNS = 5  # a class, a centre and a size
_JUDGED_ROWS = 500
_MARGIN = 0.05  # by which a box may overhang its image, and a keypoint its box


def choose_columns(rows_of_file: Mapping[Path, Sequence[Row]], asked: str | None) -> str:
    """Return 'box' or 'polygon': what the rows with more than five columns begin with.

    Raises:
        UsageError: if they could be either, and `--yolo-columns` does not say.
    """
    rows = [row for some in rows_of_file.values() for row in some]
    long = [
        (file, row) for file, some in rows_of_file.items() for row in some if len(row) > BOX_COLUMNS
    ]
    if asked or not long:
        return asked or 'box'
    doubtful = next(((file, row) for file, row in long if len(row) % 2 == 0), None)
    judged = [np.array(long[index][1][1:]) for index in evenly_spaced(len(long), _JUDGED_ROWS)]
    are_triangles = all(len(row) == 7 for _, row in long)
    compared = rows if are_triangles else [row for _, row in long]
    if not doubtful and _are_polygons(judged, _has_one_length_a_class(compared)):
        return 'polygon'

    file, row = doubtful or long[0]
    as_polygon = ' If they are a polygon, give --yolo-columns polygon.' if len(row) > 6 else ''
    raise UsageError(
        f'{file} has a row of {len(row)} numbers, {shown(row)}, which has several readings. If '
        'they are a box and then a score, a track id or keypoints, give --yolo-columns box.'
        f'{as_polygon} If they are a box and its rotation, save its four corners in their place'
    )


def shown(row: Row) -> str:
    """Return the start of a row, for a message."""
    text = ' '.join(f'{number:g}' for number in row)
    return f'{text!r:.80}'


def _has_one_length_a_class(rows: Sequence[Row]) -> bool:
    return len({(row[0], len(row)) for row in rows}) == len({row[0] for row in rows})


def _are_polygons(rows: list[np.ndarray], has_fixed_lengths: bool) -> bool:
    """Whether rows of x, y pairs are outlines, and not boxes with further columns."""
    if all(len(row) == 6 for row in rows):
        are_angles = all(abs(np.hypot(*row[4:]) - 1) < 0.01 for row in rows)
        are_ids = all(row[4] % 1 == 0 or row[5] % 1 == 0 for row in rows)
        return not (has_fixed_lengths or are_angles or are_ids)
    if not has_fixed_lengths or np.mean([_begins_with_box(row) for row in rows]) < 0.8:
        return True
    return bool(np.mean([_is_outline(row) for row in rows]) >= 0.9)


def _begins_with_box(row: np.ndarray) -> bool:
    centre, size = row[:2], row[2:4]
    return bool((size > 0).all() and (np.abs(centre - 0.5) + size / 2 <= 0.5 + _MARGIN).all())


def _is_outline(row: np.ndarray) -> bool:
    """Whether the points go round a shape, as a box's centre and size and keypoints hardly do."""
    points = row.reshape(-1, 2)
    if len(points) == 4 and np.abs(points[0] + points[2] - points[1] - points[3]).max() < 0.005:
        return True  # a rectangle, rotated or not
    rest = points[2:][points[2:].any(1)]  # a keypoint that is not seen is 0, 0
    if not (np.abs(rest - points[0]) <= points[1] / 2 + _MARGIN).all():
        return bool(points.min() >= -_MARGIN and points.max() <= 1 + _MARGIN)
    edges = np.roll(points, -1, 0) - points
    following = np.roll(edges, -1, 0)
    turns = edges[:, 0] * following[:, 1] - edges[:, 1] * following[:, 0]
    return len(points) > 4 and bool((turns >= -1e-6).all() or (turns <= 1e-6).all())
