"""The steps that the attention kernels share, on a tile of one window's tokens for one head.

A position counts tokens within a window, row by row; a token counts them in the flat map.
Logits are in units of ln 2, so that an exponential is one instruction.
"""

import triton
import triton.language as tl

from ..reference import attention as reference

MIN_SQUARED_NORM = tl.constexpr(reference.MIN_SQUARED_NORM)
LOG2_E = tl.constexpr(1.4426950408889634)
# Triton would otherwise compile anew whenever one of these is 1 or a multiple of 16.
MAP = ['height', 'width', 'rows', 'columns', 'period_y', 'period_x', 'roll_y', 'roll_x']
SHARING = ['seam_rows', 'seam_columns', 'heads', 'windows', 'groups']


@triton.jit
def locate(
    window, positions, height, width, rows, columns, period_y, period_x, roll_y, roll_x,
    DOWN: tl.constexpr, ACROSS: tl.constexpr,
):  # fmt: skip
    """Pad, shift and partition, as arithmetic: each position's token, and whether it is real.

    The roll wraps around at `period`: the padded length, or the real one if the roll comes first.
    """
    y = window // columns % rows * DOWN + positions // ACROSS
    x = window % columns * ACROSS + positions % ACROSS
    real = (positions < DOWN * ACROSS) & (y < period_y) & (x < period_x)
    y = tl.where(y + roll_y >= period_y, y + roll_y - period_y, y + roll_y)
    x = tl.where(x + roll_x >= period_x, x + roll_x - period_x, x + roll_x)
    image = tl.cast(window // (rows * columns), tl.int64)
    return (image * height + y) * width + x, real & (y < height) & (x < width)


@triton.jit
def seams(window, rows, columns):
    """2 for a window in the last row, plus 1 in the last column: there the shift wraps around."""
    in_last_row = tl.cast(window // columns % rows == rows - 1, tl.int32)
    return 2 * in_last_row + tl.cast(window % columns == columns - 1, tl.int32)


@triton.jit
def load(base, tokens, real, stride, filler, HEAD: tl.constexpr, LANES: tl.constexpr):
    """(tile, LANES) from `base`, which points at one head of the first token."""
    lanes = tl.arange(0, LANES)[None, :]
    pointers = base + (tokens.to(tl.int64)[:, None] * stride + lanes)
    return tl.load(pointers, real[:, None] & (lanes < HEAD), other=filler)


@triton.jit
def store(base, values, tokens, real, stride, HEAD: tl.constexpr, LANES: tl.constexpr):
    lanes = tl.arange(0, LANES)[None, :]
    pointers = base + (tokens.to(tl.int64)[:, None] * stride + lanes)
    tl.store(pointers, values.to(base.dtype.element_ty), real[:, None] & (lanes < HEAD))


@triton.jit
def load_filler(padding, qkv, HEAD: tl.constexpr, LANES: tl.constexpr):
    """(1, LANES): the key or value of a padded token."""
    lanes = tl.arange(0, LANES)[None, :]
    return tl.load(padding + lanes, lanes < HEAD, other=0.0).to(qkv.dtype.element_ty)


@triton.jit
def load_bias(
    table, queries, keys, head, heads, shift_y, shift_x, DOWN: tl.constexpr, ACROSS: tl.constexpr
):
    """For positions that broadcast, the bias as the bits of fp32. Keys beyond the last get -1e30.

    The two lowest bits say which `seams` would lie between query and key. That moves a bias by
    under 4e-7 of itself, and the mask then costs no registers of its own.
    """
    last: tl.constexpr = DOWN * ACROSS - 1
    query, query_side = _offset_and_side(tl.minimum(queries, last), shift_y, shift_x, DOWN, ACROSS)
    key, key_side = _offset_and_side(tl.minimum(keys, last), shift_y, shift_x, DOWN, ACROSS)
    query += (2 * DOWN - 1) * (2 * ACROSS - 1) // 2
    bias = tl.load(table + ((query * heads + head) - key * heads)) * LOG2_E
    bits = tl.where(keys <= last, bias, -1e30).to(tl.int32, bitcast=True)
    return bits & -4 | query_side ^ key_side


@triton.jit
def _offset_and_side(positions, shift_y, shift_x, DOWN: tl.constexpr, ACROSS: tl.constexpr):
    y = positions // ACROSS
    x = positions % ACROSS
    side = 2 * (y + shift_y >= DOWN).to(tl.int32) + (x + shift_x >= ACROSS).to(tl.int32)
    return y * (2 * ACROSS - 1) + x, side


@triton.jit
def dot(a, b, PRECISION: tl.constexpr):
    """'tf32x3' has fp32's accuracy on tensor cores. 16-bit inputs ignore the precision."""
    return tl.dot(a.to(b.dtype), b, input_precision=PRECISION)


@triton.jit
def inverse_norm(x):
    x = x.to(tl.float32)
    squared = tl.sum(x * x, 1)
    inverse = tl.rsqrt(tl.maximum(squared, MIN_SQUARED_NORM))
    return tl.where(squared > MIN_SQUARED_NORM, inverse, 0.0)


@triton.jit
def unit(x, COSINE: tl.constexpr):
    """V2 compares directions."""
    if COSINE:
        x = (x * inverse_norm(x)[:, None]).to(x.dtype)
    return x


@triton.jit
def logits(rows, columns, bias, window_seams, scale, masked, PRECISION: tl.constexpr):
    scores = dot(rows, tl.trans(columns), PRECISION) * (scale * LOG2_E)
    scores += bias.to(tl.float32, bitcast=True)
    return tl.where((bias & window_seams) != 0, scores + masked * LOG2_E, scores)


@triton.jit
def through_unit(grad, x):
    """From the gradient of `unit(x)`: that of x, and the part along x, which changes no cosine."""
    inverse = inverse_norm(x)[:, None]
    direction = x * inverse
    along = tl.sum(grad * direction, 1)
    return (grad - direction * along[:, None]) * inverse, along


@triton.jit
def add_rows(total, values, chosen):
    if tl.max(chosen.to(tl.int32), 0) > 0:  # only in windows at the edge
        total += tl.sum(tl.where(chosen[:, None], values, 0.0), 0)
    return total


@triton.jit
def store_padding_sums(row, of_k, of_v, head, heads, HEAD: tl.constexpr, LANES: tl.constexpr):
    """A row of sums begins with (3C + heads): the padding's q, k and v, then the temperature."""
    lanes = tl.arange(0, LANES)
    tl.store(row + head * HEAD + lanes, tl.zeros([LANES], tl.float32), lanes < HEAD)
    tl.store(row + (heads + head) * HEAD + lanes, of_k, lanes < HEAD)
    tl.store(row + (2 * heads + head) * HEAD + lanes, of_v, lanes < HEAD)
