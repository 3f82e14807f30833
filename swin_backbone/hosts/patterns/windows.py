"""How a graph cuts a map into windows, and puts it together again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from ...backends import Windows, geometry
from ...backends.geometry import Sides
from ..tracing import Node
from .rewriting import Mismatch, unexpected
from .views import View, keeps_order, source_of, view_of

_PART = 'its way to cut windows'


class Cut(NamedTuple):
    map: Node  # before it is padded and shifted, in any shape
    shape: Sides  # (B, *extent, C)
    windows: Windows


def cut_at(tokens: Node, area: int) -> Cut:
    """The map of which `tokens` are the windows, each of that area. Raises Mismatch."""
    view = view_of(tokens)
    moves, node = _moves(view.source, ('pad', 'roll'))
    for padded in _map_shapes(tokens, view.source, bool(moves)):
        for size in factorisations(area, padded[1:-1]):
            if not view.moves_like(_partition(padded, size)):
                continue
            pads = [move for move in moves if move.op == 'pad']
            shape = pads[-1].args[0].shape if pads else padded
            shifts = [move.args[1] for move in moves if move.op == 'roll'] or [(0,) * len(padded)]
            shift = tuple(-by for by in shifts[0][1:-1])
            shifts_first = [move.op for move in moves] == ['pad', 'roll']  # the last comes first
            windows = Windows(shape[1:-1], size, shift, shifts_first)
            fits = (shape[0], *geometry.padded_extent(windows), shape[-1]) == padded
            if len(shifts) > 1 or shifts[0][0] or shifts[0][-1] or not fits:
                raise unexpected(moves[0], _PART)
            if not all(0 <= by < side for by, side in zip(shift, size)):
                raise Mismatch(f'it shifts windows of {size} by {shift}')
            _check_moves(moves, windows, shape, sign=-1)
            return Cut(node, shape, windows)
    raise unexpected(view.source if view.is_whole() else tokens, _PART)


def assembled_from(y: Node, cut: Cut) -> Node:
    """The node whose tokens, if they are those of the cut's windows, make up the map `y`."""
    windows, (batch, *_, width) = cut.windows, cut.shape
    padded = (batch, *geometry.padded_extent(windows), width)
    moves, node = _moves(y, ('slice', 'roll'))
    view, axes = view_of(node), len(windows.size)
    if view.source.op not in ('linear', 'add') or prod(view.source.shape) != prod(padded):
        raise unexpected(view.source, 'its attention')
    _check_moves(moves[::-1], windows, cut.shape, sign=1)
    order = [number for axis in range(1, axes + 1) for number in (axis, axis + axes)]
    right = View.whole((batch, *geometry.grid(windows), *windows.size, width))
    if not view.moves_like(right.permute(0, *order, 2 * axes + 1)):
        raise unexpected(node, _PART)
    return view.source


def _moves(node: Node, ops: Sequence[str]) -> tuple[list[Node], Node]:
    """The nodes of those ops that lead to `node`, the last first; and what they start from."""
    moves = []
    while node.op in ops or keeps_order(node):
        if node.op in ops:
            moves.append(node)
        node = node.args[0]
    return moves, node


def _check_moves(moves: Sequence[Node], windows: Windows, shape: Sides, sign: int) -> None:
    """Check the pads or crops and the roll, which are listed from the windows to the map."""
    padded = (shape[0], *geometry.padded_extent(windows), shape[-1])
    shifts = (0, *(sign * by for by in windows.shift), 0)
    now, has_rolled = padded, False
    for move in moves:
        larger, smaller = move.shape, move.args[0].shape
        if move.op == 'slice':
            larger, smaller = smaller, larger
        is_standard = larger == now
        if move.op == 'roll':
            is_standard &= move.args[1] == shifts and not has_rolled
            is_standard &= now == (shape if windows.shifts_first else padded)
            has_rolled = True
        elif move.op == 'slice':
            is_standard &= (move.args[2], move.args[4]) == (0, 1)  # from the start, without gaps
        if not is_standard:
            raise unexpected(move, _PART)
        now = smaller
    if now != shape or has_rolled != any(shifts):
        raise Mismatch('it does not undo its padding and its shift')


def _map_shapes(tokens: Node, source: Node, is_moved: bool) -> list[Sides]:
    """The shapes that the padded map may have, those nearest to the source first."""
    chain = [tokens]
    while chain[-1] is not source:
        chain.append(chain[-1].args[0])
    nodes = [source] if is_moved else [n for n in chain[::-1] if source_of(n) is source]
    return [n.shape for n in nodes if len(n.shape) in (4, 5) and n.shape[-1] == tokens.shape[-1]]


def _partition(padded: Sides, size: Sides) -> View:
    axes = len(size)
    parts = [part for length, side in zip(padded[1:], size) for part in (length // side, side)]
    order = (0, *range(1, 2 * axes, 2), *range(2, 2 * axes + 1, 2), 2 * axes + 1)
    return View.whole((padded[0], *parts, padded[-1])).permute(*order)


def factorisations(area: int, lengths: Sequence[Any]) -> Iterator[Sides]:
    """The windows of that area whose sides divide `lengths`, the squarest first."""

    def find(area: int, lengths: Sequence[int]) -> Iterator[Sides]:
        if not lengths and area == 1:
            yield ()
        for side in range(1, area + 1) if lengths else ():
            if area % side == 0 and lengths[0] % side == 0:
                yield from ((side, *rest) for rest in find(area // side, lengths[1:]))

    return iter(sorted(find(area, lengths), key=max))
