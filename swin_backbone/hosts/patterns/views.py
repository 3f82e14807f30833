"""Where each value of a node comes from, through any number of reshapes, permutations and slices.

Count a node's values in row-major order, and write that count in *digits* of mixed sizes. Each
digit moves through the source by a stride of its own. With neighbouring digits joined wherever they
can be, two chains of views move values alike exactly if they have the same digits and offset.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import torch

from ...torch_internals import autocast_dtype
from ..tracing import Node

Digits = tuple[tuple[int, int], ...]  # (size, stride), the most significant first


class Irregular(Exception):
    """The values cannot be described by digits."""


class View(NamedTuple):
    source: Any  # a node; None for a view that is only compared with others
    shape: tuple[int, ...]
    digits: Digits
    offset: int = 0

    @staticmethod
    def whole(shape: Sequence[int], source: Node | None = None) -> View:
        return View(source, tuple(shape), _joined([(prod(shape), 1)]))

    def moves_like(self, other: View) -> bool:
        return (self.digits, self.offset) == (other.digits, other.offset)

    def is_whole(self) -> bool:
        """Whether it has all its source's values, in their order."""
        return self.moves_like(View.whole(self.source.shape))

    def reshape(self, *shape: int) -> View:
        return self._replace(shape=shape)

    def permute(self, *order: int) -> View:
        axes = self._by_axis()
        return self._of_axes([axes[dim] for dim in order])

    def expand(self, *shape: int) -> View:
        axes: list[Any] = [[]] * (len(shape) - len(self.shape)) + self._by_axis()
        return self._of_axes([digits or [(side, 0)] for digits, side in zip(axes, shape)])

    def select(self, dim: int, index: int) -> View:
        axes, offset = self._by_axis(), self.offset
        for size, stride in reversed(axes.pop(dim)):
            index, digit = divmod(index, size)
            offset += digit * stride
        return self._of_axes(axes)._replace(offset=offset)

    def slice(self, dim: int, start: int, stop: int, step: int = 1) -> View:
        axes, count = self._by_axis(), len(range(start, stop, step))
        if count == self.shape[dim]:
            return self
        (_, stride), *inner = axes[dim]
        unit = prod(size for size, _ in inner)
        if inner and (step != 1 or start % unit or count % unit):
            raise Irregular
        axes[dim] = [(count // unit, stride * step), *inner]
        return self._of_axes(axes)._replace(offset=self.offset + start // unit * stride)

    def _by_axis(self) -> list[list[tuple[int, int]]]:
        """Each axis's own digits."""
        left, axes = list(self.digits), []
        for side in self.shape:
            own = []
            while side > 1:
                size, stride = left.pop(0)
                if size > side and size % side == 0:
                    left.insert(0, (size // side, stride))
                    size, stride = side, stride * size // side
                if side % size:
                    raise Irregular
                own.append((size, stride))
                side //= size
            axes.append(own)
        return axes

    def _of_axes(self, axes: Sequence[Sequence[tuple[int, int]]]) -> View:
        shape = tuple(prod(size for size, _ in digits) for digits in axes)
        return self._replace(shape=shape, digits=_joined([d for digits in axes for d in digits]))


def _joined(digits: Sequence[tuple[int, int]]) -> Digits:
    result: list[tuple[int, int]] = []
    for size, stride in digits:
        if result and size > 1 and result[-1][1] == size * stride:
            result[-1] = result[-1][0] * size, stride
        elif size > 1:
            result.append((size, stride))
    return tuple(result)


def keeps_order(node: Node) -> bool:
    """Whether the node has its first argument's values in their order."""
    return node.op in ('reshape', 'contiguous', 'clone')


def is_harmless_cast(node: Node) -> bool:
    """Whether it changes the dtype, but not to one coarser than products have at that point."""
    if node.op != 'cast' or node.device != node.args[0].device:
        return False
    if not (node.dtype.is_floating_point and node.args[0].dtype.is_floating_point):
        return False
    source = node.args[0]
    while source.op == 'cast' or keeps_order(source):  # as there and back around a softmax
        source = source.args[0]
    standard = (torch.float64, torch.float32, autocast_dtype(node.device.type))
    return node.dtype in standard or node.dtype is _narrowest_before(source)


def _narrowest_before(node: Node) -> torch.dtype:
    """The dtype of the nearest product or input before `node`, along first arguments."""
    while node.op not in ('linear', 'input', 'call', 'steps') and node.inputs():
        node = node.inputs()[0]
    return node.dtype


def moved(view: View, node: Node) -> View:
    """`view`, which is of the node's first argument, after the node. Raises Irregular."""
    if keeps_order(node) or is_harmless_cast(node):
        return view.reshape(*node.shape)
    if node.op in ('permute', 'expand'):
        return getattr(view, node.op)(*node.args[1])
    if node.op in ('select', 'slice'):
        return getattr(view, node.op)(*node.args[1:])
    raise Irregular


def view_of(node: Node, through_casts: bool = True) -> View:
    """The node as a view of the first one before it that does more than move values."""
    is_view = keeps_order(node) or node.op in ('permute', 'expand', 'select', 'slice')
    if is_view or (through_casts and node.op == 'cast'):
        try:
            return moved(view_of(node.args[0], through_casts), node)
        except Irregular:
            pass
    return View.whole(node.shape, node)


def source_of(node: Node, through_casts: bool = True) -> Node:
    """The first node with the same values in the same order, in whatever shape."""
    view = view_of(node, through_casts)
    if view.is_whole():
        return view.source
    while keeps_order(node) or (through_casts and is_harmless_cast(node)):
        node = node.args[0]
    return node
