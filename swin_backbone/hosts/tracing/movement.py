"""The operations that only move values about, each as a function from nodes to a node.

Their parameters are torch's. Whatever a function here does not take, such as another mode of
padding, raises an exception, and so is refused. RuntimeError is for what torch would refuse too.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import index
from typing import Any

import torch

from .graph import Node, derived


def numbers(values: Sequence[Any]) -> tuple[int, ...]:
    """Integers that were given one by one, or as one sequence."""
    if len(values) == 1 and isinstance(values[0], (tuple, list)):
        values = values[0]
    return tuple(map(index, values))


def axis(x: Node, dim: int, extra: int = 0) -> int:
    return range(len(x.shape) + extra)[dim]


def reshape(x: Node, *sides: Any, shape: Any = None) -> Node:
    sides = numbers(sides or [shape])
    known = prod(side for side in sides if side != -1)
    sides = tuple(prod(x.shape) // known if side == -1 else side for side in sides)
    if prod(sides) != prod(x.shape):
        raise RuntimeError(f'{x.shape} cannot become {sides}')
    return derived('reshape', x, sides, shape=sides)


def flatten(x: Node, start_dim: int = 0, end_dim: int = -1) -> Node:
    start, end = axis(x, start_dim), axis(x, end_dim) + 1
    return reshape(x, *x.shape[:start], prod(x.shape[start:end]), *x.shape[end:])


def unflatten(x: Node, dim: int, sizes: Sequence[int]) -> Node:
    dim = axis(x, dim)
    return reshape(x, *x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def unsqueeze(x: Node, dim: int) -> Node:
    dim = axis(x, dim, extra=1)
    return reshape(x, *x.shape[:dim], 1, *x.shape[dim:])


def squeeze(x: Node, dim: int) -> Node:
    return select(x, dim, 0) if x.shape[dim] == 1 else x


def permute(x: Node, *order: Any, dims: Any = None) -> Node:
    order = tuple(axis(x, dim) for dim in numbers(order or [dims]))
    if sorted(order) != list(range(len(x.shape))):
        raise RuntimeError(f'{order} is no order of the axes of {x.shape}')
    return derived('permute', x, order, shape=[x.shape[dim] for dim in order])


def transpose(x: Node, dim0: int, dim1: int) -> Node:
    order = list(range(len(x.shape)))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return permute(x, order)


def expand(x: Node, *sides: Any) -> Node:
    sides = numbers(sides)
    own = (1,) * (len(sides) - len(x.shape)) + x.shape
    shape = tuple(old if new == -1 else new for old, new in zip(own, sides))
    if broadcast(own, shape) != shape:
        raise RuntimeError(f'{x.shape} cannot be expanded to {sides}')
    return derived('expand', x, shape, shape=shape)


def repeat(x: Node, *counts: Any) -> Node:
    counts = numbers(counts)
    own = (1,) * (len(counts) - len(x.shape)) + x.shape
    apart = reshape(x, [side for length in own for side in (1, length)])
    tiled = expand(apart, [side for pair in zip(counts, own) for side in pair])
    return clone(reshape(tiled, [count * length for count, length in zip(counts, own)]))


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    rank = max(map(len, shapes))
    result: list[int] = []
    for sides in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes)):
        lengths = set(sides) - {1} or {1}
        if len(lengths) > 1:
            raise RuntimeError(f'{shapes} cannot be broadcast')
        result += lengths
    return tuple(result)


def contiguous(x: Node) -> Node:
    return derived('contiguous', x, shape=x.shape)


def clone(x: Node) -> Node:
    return derived('clone', x, shape=x.shape)


def select(x: Node, dim: int, index: int) -> Node:
    dim = axis(x, dim)
    index = range(x.shape[dim])[index]
    return derived('select', x, dim, index, shape=x.shape[:dim] + x.shape[dim + 1 :])


def sliced(x: Node, dim: int, part: slice) -> Node:
    taken = range(x.shape[dim])[part]
    if taken == range(x.shape[dim]):
        return reshape(x, x.shape)
    if taken.step < 0 or not taken:
        raise ValueError('the slice is empty or runs backwards')
    shape = (*x.shape[:dim], len(taken), *x.shape[dim + 1 :])
    return derived('slice', x, dim, taken.start, taken.stop, taken.step, shape=shape)


def getitem(x: Node, key: Any) -> Node:
    keys = key if isinstance(key, tuple) else (key,)
    if len(keys) == 1 and isinstance(keys[0], Node):
        return gather_rows(x, keys[0])
    dim, result = 0, x
    for place, item in enumerate(keys):
        if item is None:
            result, dim = unsqueeze(result, dim), dim + 1
        elif item is ...:
            dim = len(result.shape) - sum(later is not None for later in keys[place + 1 :])
        elif isinstance(item, slice):
            if item != slice(None):
                result = sliced(result, dim, item)
            dim += 1
        elif isinstance(item, bool):
            raise ValueError('the index is a flag')
        else:
            result = select(result, dim, index(item))
    return reshape(x, x.shape) if result is x else result


def gather_rows(table: Node, rows: Node) -> Node:
    if rows.dtype not in (torch.int64, torch.int32):
        raise ValueError('the index is a mask')
    return derived('rows', table, rows, shape=rows.shape + table.shape[1:])


def index_select(x: Node, dim: int, index: Node) -> Node:
    return transpose(gather_rows(transpose(x, 0, dim), index), 0, dim)


def unbind(x: Node, dim: int = 0) -> tuple[Node, ...]:
    return tuple(select(x, dim, i) for i in range(x.shape[dim]))


def split(x: Node, split_size: Any, dim: int = 0) -> tuple[Node, ...]:
    dim, sizes = axis(x, dim), split_size
    if not isinstance(sizes, (tuple, list)):
        sizes = [min(sizes, x.shape[dim] - start) for start in range(0, x.shape[dim], sizes)]
    sizes = numbers([sizes])
    if sum(sizes) != x.shape[dim]:
        raise RuntimeError(f'{sizes} do not add up to {x.shape[dim]}')
    starts = [sum(sizes[:i]) for i in range(len(sizes))]
    return tuple(sliced(x, dim, slice(a, a + size)) for a, size in zip(starts, sizes))


def chunk(x: Node, chunks: int, dim: int = 0) -> tuple[Node, ...]:
    return split(x, -(-x.shape[dim] // chunks), dim)


def cat(tensors: Sequence[Node], dim: int = 0) -> Node:
    dim = axis(tensors[0], dim)
    [(before, after)] = {(x.shape[:dim], x.shape[dim + 1 :]) for x in tensors}
    shape = (*before, sum(x.shape[dim] for x in tensors), *after)
    dtype = reduce(torch.promote_types, [x.dtype for x in tensors])
    return derived('cat', dim, *tensors, shape=shape, dtype=dtype)


def stack(tensors: Sequence[Node], dim: int = 0) -> Node:
    return cat([unsqueeze(x, dim) for x in tensors], dim)


def roll(x: Node, shifts: Any, dims: Any) -> Node:
    """The node has a shift for each axis."""
    total = [0] * len(x.shape)
    shifts, dims = numbers([shifts]), numbers([dims])
    if len(shifts) != len(dims):
        raise ValueError('the shifts and the axes differ in number')
    for shift, dim in zip(shifts, dims):
        total[dim] += shift
    return derived('roll', x, tuple(total), shape=x.shape) if any(total) else clone(x)


def pad(input: Node, pad: Sequence[int], mode: str = 'constant', value: Any = None) -> Node:
    """Zeros at the end of each axis. The node has its shape to tell how many."""
    margins = numbers([pad])
    if not any(margins):
        return clone(input)
    if mode != 'constant' or value or any(margins[::2]) or min(margins) < 0:
        raise ValueError('it does not only add zeros at the end')
    shape = list(input.shape)
    for place, margin in enumerate(margins[1::2], 1):
        shape[-place] += margin
    return derived('pad', input, margins, shape=shape)


def unfold(
    input: Node, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Node:
    """Patches that neither overlap nor leave gaps: (B, C, H, W) -> (B, C * dy * dx, patches)."""
    (down, across), (batch, channels, height, width) = pair(kernel_size), input.shape
    if (pair(stride), pair(dilation), pair(padding)) != ((down, across), (1, 1), (0, 0)):
        raise ValueError('it does more than cut patches')
    x = reshape(input, batch, channels, height // down, down, width // across, across)
    return clone(reshape(permute(x, 0, 1, 3, 5, 2, 4), batch, channels * down * across, -1))


def pair(value: Any) -> tuple[int, ...]:
    sides = numbers([value])
    return sides * 2 if len(sides) == 1 else sides


def rearrange(tensor: Node, pattern: str, **lengths: int) -> Node:
    """einops's function, for patterns of names and brackets."""
    if not re.fullmatch(r'[\w\s()]*->[\w\s()]*', pattern):
        raise ValueError('its pattern has more than names and brackets')
    before, after = (
        [group.strip('()').split() for group in re.findall(r'\([^()]*\)|\w+', side)]
        for side in pattern.split('->')
    )
    before, after = ([[n for n in group if n != '1'] for group in side] for side in (before, after))
    if len(before) != len(tensor.shape):
        raise RuntimeError(f'{pattern} does not fit {tensor.shape}')
    for group, side in zip(before, tensor.shape):
        known = prod(lengths.get(name, 1) for name in group)
        lengths.update({name: side // known for name in group if name not in lengths})
        if prod(lengths[name] for name in group) != side:
            raise RuntimeError(f'{pattern} does not fit {tensor.shape}')
    names = [name for group in before for name in group]
    x = reshape(tensor, [lengths[name] for name in names])
    x = permute(x, [names.index(name) for group in after for name in group])
    return reshape(x, [prod(lengths[name] for name in group) for group in after])
