"""The geometry of windows within a kernel: where their tokens lie, and each pair's bias and mask.

It has three axes: z, y and x. An image is a volume of depth 1, and where a caller passes that as a
constant, the compiler drops the axis. A position counts tokens within a window, row by row; a token
counts them in the flat map.
"""

import triton
import triton.language as tl

from .tiles import LOG2_E

# Triton would otherwise compile anew whenever one of these is 1 or a multiple of 16.
ALONG_Z = ['depth', 'layers', 'period_z', 'roll_z', 'shift_z']
ALONG_Y = ['height', 'rows', 'period_y', 'roll_y', 'shift_y']
ALONG_X = ['width', 'columns', 'period_x', 'roll_x', 'shift_x']
SHARING = ['seam_rows', 'seam_columns', 'heads', 'windows', 'groups']


@triton.jit
def locate(
    window, positions, depth, layers, period_z, roll_z, height, rows, period_y, roll_y,
    width, columns, period_x, roll_x, DEEP: tl.constexpr, DOWN: tl.constexpr, ACROSS: tl.constexpr,
):  # fmt: skip
    """Pad, shift and partition, as arithmetic: each position's token, and whether it is real."""
    z, y, x = _coordinates(positions, DEEP, DOWN, ACROSS)
    layer = window // (rows * columns)
    z, real_z = _along(layer % layers * DEEP + z, depth, period_z, roll_z)
    y, real_y = _along(window // columns % rows * DOWN + y, height, period_y, roll_y)
    x, real_x = _along(window % columns * ACROSS + x, width, period_x, roll_x)
    tokens = ((tl.cast(layer // layers, tl.int64) * depth + z) * height + y) * width + x
    return tokens, (positions < DEEP * DOWN * ACROSS) & real_z & real_y & real_x


@triton.jit
def _coordinates(positions, DEEP: tl.constexpr, DOWN: tl.constexpr, ACROSS: tl.constexpr):
    z = tl.zeros_like(positions)
    y = positions // ACROSS
    if DEEP > 1:
        z = y // DOWN
        y = y % DOWN
    return z, y, positions % ACROSS


@triton.jit
def _along(rolled, length, period, roll):
    """Where on its axis a place was before the roll, and whether that is within the map.

    The roll wraps around at `period`: the padded length, or the real one if the roll comes first.
    """
    place = tl.where(rolled + roll >= period, rolled + roll - period, rolled + roll)
    return place, (rolled < period) & (place < length)


@triton.jit
def seams(window, layers, rows, columns, DEEP: tl.constexpr):
    """A bit for each axis on which the window is the last: there the shift wraps around."""
    bits = tl.cast(window % columns == columns - 1, tl.int32)
    bits += 2 * tl.cast(window // columns % rows == rows - 1, tl.int32)
    if DEEP > 1:
        bits += 4 * tl.cast(window // (rows * columns) % layers == layers - 1, tl.int32)
    return bits


@triton.jit
def load_bias(
    table, queries, keys, head, heads, shift_z, shift_y, shift_x,
    DEEP: tl.constexpr, DOWN: tl.constexpr, ACROSS: tl.constexpr,
    TABLE_DEEP: tl.constexpr, TABLE_DOWN: tl.constexpr, TABLE_ACROSS: tl.constexpr,
):  # fmt: skip
    """For positions that broadcast, the bias as the bits of fp32. Keys beyond the last get -1e30.

    The lowest bits, one for each axis, say which `seams` would lie between query and key. That
    moves a bias by under 1e-6 of itself, and the mask then costs no registers of its own.
    """
    last: tl.constexpr = DEEP * DOWN * ACROSS - 1
    centre: tl.constexpr = (2 * TABLE_DEEP - 1) * (2 * TABLE_DOWN - 1) * (2 * TABLE_ACROSS - 1) // 2
    query, key = tl.minimum(queries, last), tl.minimum(keys, last)
    query_row = _table_row(query, TABLE_DEEP, TABLE_DOWN, TABLE_ACROSS) + centre
    key_row = _table_row(key, TABLE_DEEP, TABLE_DOWN, TABLE_ACROSS)
    bias = tl.load(table + ((query_row * heads + head) - key_row * heads)) * LOG2_E
    bits = tl.where(keys <= last, bias, -1e30).to(tl.int32, bitcast=True) & (-8 if DEEP > 1 else -4)
    query_sides = _sides(query, shift_z, shift_y, shift_x, DEEP, DOWN, ACROSS)
    return bits | query_sides ^ _sides(key, shift_z, shift_y, shift_x, DEEP, DOWN, ACROSS)


@triton.jit
def _table_row(positions, DEEP: tl.constexpr, DOWN: tl.constexpr, ACROSS: tl.constexpr):
    z, y, x = _coordinates(positions, DEEP, DOWN, ACROSS)
    return (z * (2 * DOWN - 1) + y) * (2 * ACROSS - 1) + x


@triton.jit
def _sides(
    positions, shift_z, shift_y, shift_x,
    DEEP: tl.constexpr, DOWN: tl.constexpr, ACROSS: tl.constexpr,
):  # fmt: skip
    """A bit for each axis, as in `seams`: set if the position lies beyond that seam."""
    z, y, x = _coordinates(positions, DEEP, DOWN, ACROSS)
    sides = 2 * (z + shift_z >= DEEP).to(tl.int32) + (y + shift_y >= DOWN).to(tl.int32)
    return 2 * sides + (x + shift_x >= ACROSS).to(tl.int32)


@triton.jit(do_not_specialize=['heads', 'start'])
def table_backward(
    sums, grad_table, start, heads, TOKENS: tl.constexpr, SIDE: tl.constexpr,
    DEEP: tl.constexpr, DOWN: tl.constexpr, ACROSS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """(heads, SIDE, SIDE) from `start` -> the table's row for each offset, over its queries.

    The sides are those of the table's window, of which the first TOKENS positions exist.
    A program takes one head and one (dz, dy).
    """
    head = tl.program_id(0) % heads
    line = tl.program_id(0) // heads
    dz = line // (2 * DOWN - 1) - (DEEP - 1)
    dy = line % (2 * DOWN - 1) - (DOWN - 1)
    columns = tl.arange(0, 2 * BLOCK)
    x = tl.arange(0, BLOCK)[None, :]
    key_x = x - (columns[:, None] - (ACROSS - 1))
    inside = (x < ACROSS) & (key_x >= 0) & (key_x < ACROSS)
    total = tl.zeros([2 * BLOCK, BLOCK], tl.float32)
    for z in range(tl.maximum(dz, 0), DEEP + tl.minimum(dz, 0)):
        for y in range(tl.maximum(dy, 0), DOWN + tl.minimum(dy, 0)):
            query = (z * DOWN + y) * ACROSS + x
            key = ((z - dz) * DOWN + y - dy) * ACROSS + key_x
            exists = inside & (query < TOKENS) & (key < TOKENS)
            total += tl.load(sums + start + (head * SIDE + query) * SIDE + key, exists, other=0.0)
    rows = line * (2 * ACROSS - 1) + columns
    tl.store(grad_table + rows * heads + head, tl.sum(total, 1), columns < 2 * ACROSS - 1)
