"""V2's bias MLP, in one launch each way. Its hidden layer never reaches memory."""

import triton
import triton.language as tl

from ..reference import attention as reference
from .tiles import dot

MAX_BIAS = tl.constexpr(reference.MAX_BIAS)
_SIZES = ['rows', 'units', 'heads']


@triton.jit
def _hidden(offsets, w1, b1, row, unit, rows, units):
    """For a column of rows and a row of units: the hidden layer, and its two inputs."""
    dy = tl.load(offsets + 2 * row, row < rows, other=0.0)
    dx = tl.load(offsets + 2 * row + 1, row < rows, other=0.0)
    total = dy * tl.load(w1 + 2 * unit, unit < units, other=0.0)
    total += dx * tl.load(w1 + 2 * unit + 1, unit < units, other=0.0)
    total += tl.load(b1 + unit, unit < units, other=0.0)
    return tl.where(total < 0, 0.0, total), dy, dx  # `maximum` would hide a NaN


@triton.jit(do_not_specialize=_SIZES)
def forward(
    offsets, w1, b1, w2, table, rows, units, heads,
    FEW: tl.constexpr, MANY: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """A program makes FEW rows of the table, from MANY units at a time."""
    row = tl.program_id(0) * FEW + tl.arange(0, FEW)[:, None]
    head = tl.arange(0, LANES)[None, :]
    total = tl.zeros([FEW, LANES], tl.float32)
    for start in range(0, units, MANY):
        unit = start + tl.arange(0, MANY)
        hidden, _dy, _dx = _hidden(offsets, w1, b1, row, unit[None, :], rows, units)
        exists = (unit[:, None] < units) & (head < heads)
        total += dot(hidden, tl.load(w2 + head * units + unit[:, None], exists, other=0.0), True)
    inside = (row < rows) & (head < heads)
    tl.store(table + row * heads + head, tl.sigmoid(total) * MAX_BIAS, inside)


@triton.jit(do_not_specialize=_SIZES)
def backward(
    offsets, w1, b1, w2, table, grad, grad_w1, grad_b1, grad_w2, rows, units, heads,
    FEW: tl.constexpr, MANY: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """A program gives the gradients of FEW units, from MANY rows at a time."""
    unit = tl.program_id(0) * FEW + tl.arange(0, FEW)
    head = tl.arange(0, LANES)
    in_w2 = head[:, None] * units + unit[None, :]
    exists = (head[:, None] < heads) & (unit[None, :] < units)
    weights = tl.load(w2 + in_w2, exists, other=0.0)
    of_w2 = tl.zeros([LANES, FEW], tl.float32)
    of_dy = tl.zeros([MANY, FEW], tl.float32)
    of_dx = tl.zeros([MANY, FEW], tl.float32)
    of_b1 = tl.zeros([MANY, FEW], tl.float32)
    for start in range(0, rows, MANY):
        row = start + tl.arange(0, MANY)[:, None]
        in_table, inside = row * heads + head[None, :], (row < rows) & (head[None, :] < heads)
        bias = tl.load(table + in_table, inside, other=0.0)
        grad_y = tl.load(grad + in_table, inside, other=0.0) * bias * (1 - bias / MAX_BIAS)
        hidden, dy, dx = _hidden(offsets, w1, b1, row, unit[None, :], rows, units)
        of_w2 += dot(tl.trans(grad_y), hidden, True)
        grad_hidden = tl.where(hidden <= 0, 0.0, dot(grad_y, weights, True))
        of_dy += grad_hidden * dy
        of_dx += grad_hidden * dx
        of_b1 += grad_hidden
    tl.store(grad_w2 + in_w2, of_w2, exists)
    tl.store(grad_w1 + 2 * unit, tl.sum(of_dy, 0), unit < units)
    tl.store(grad_w1 + 2 * unit + 1, tl.sum(of_dx, 0), unit < units)
    tl.store(grad_b1 + unit, tl.sum(of_b1, 0), unit < units)
