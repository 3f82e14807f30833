"""The steps that the attention kernels share, on a tile of one window's tokens for one head.

A position counts tokens within a window, row by row; a token counts them in the flat map.
"""

import triton
import triton.language as tl

from ... import windows
from .. import reference

MASKED = tl.constexpr(windows.MASKED)
MIN_SQUARED_NORM = tl.constexpr(reference.MIN_SQUARED_NORM)


@triton.jit
def locate(window, positions, height, width, shift, WINDOW: tl.constexpr):
    """Pad, shift and partition, as arithmetic: each position's token, and whether it is real."""
    rows = tl.cdiv(height, WINDOW)
    columns = tl.cdiv(width, WINDOW)
    y = window // columns % rows * WINDOW + shift + positions // WINDOW
    x = window % columns * WINDOW + shift + positions % WINDOW
    y = tl.where(y >= rows * WINDOW, y - rows * WINDOW, y)
    x = tl.where(x >= columns * WINDOW, x - columns * WINDOW, x)
    image = tl.cast(window // (rows * columns), tl.int64)
    tokens = (image * height + y) * width + x
    real = (positions < WINDOW * WINDOW) & (y < height) & (x < width)
    return tokens, real


@triton.jit
def seams(window, height, width, WINDOW: tl.constexpr):
    """2 for a window in the last row, plus 1 in the last column: there the shift wraps around."""
    rows = tl.cdiv(height, WINDOW)
    columns = tl.cdiv(width, WINDOW)
    in_last_row = tl.cast(window // columns % rows == rows - 1, tl.int32)
    return 2 * in_last_row + tl.cast(window % columns == columns - 1, tl.int32)


@triton.jit
def load(base, tokens, real, slot, slots, HEAD: tl.constexpr, LANES: tl.constexpr):
    """(tile, LANES) from a map with `slots` heads to a token; zeros where there is nothing."""
    lanes = tl.arange(0, LANES)[None, :]
    offsets = (tokens[:, None] * slots + slot) * HEAD + lanes
    return tl.load(base + offsets, real[:, None] & (lanes < HEAD), other=0.0)


@triton.jit
def store(base, values, tokens, real, slot, slots, HEAD: tl.constexpr, LANES: tl.constexpr):
    lanes = tl.arange(0, LANES)[None, :]
    offsets = (tokens[:, None] * slots + slot) * HEAD + lanes
    tl.store(base + offsets, values.to(base.dtype.element_ty), real[:, None] & (lanes < HEAD))


@triton.jit
def load_padded(qkv, padding, tokens, real, slot, slots, HEAD: tl.constexpr, LANES: tl.constexpr):
    """Keys or values. A padded token has the qkv bias."""
    # Choosing between two addresses would be shorter, but Triton then loads value by value.
    values = load(qkv, tokens, real, slot, slots, HEAD, LANES)
    lanes = tl.arange(0, LANES)
    filler = tl.load(padding + slot * HEAD + lanes, lanes < HEAD, other=0.0)
    return tl.where(real[:, None], values, filler.to(values.dtype)[None, :])


@triton.jit
def load_bias(table, queries, keys, head, heads, shift, WINDOW: tl.constexpr):
    """(queries, keys) from the table, as the bits of fp32. Keys beyond the last get -1e30.

    The two lowest bits say which `seams` would lie between query and key. That moves a bias by
    under 4e-7 of itself, and the mask then costs no registers of its own.
    """
    last: tl.constexpr = WINDOW * WINDOW - 1
    query, query_side = _offset_and_side(tl.minimum(queries, last), shift, WINDOW)
    key, key_side = _offset_and_side(tl.minimum(keys, last), shift, WINDOW)
    query += 2 * WINDOW * (WINDOW - 1)
    bias = tl.load(table + ((query * heads + head)[:, None] - (key * heads)[None, :]))
    bits = tl.where(keys[None, :] <= last, bias, -1e30).to(tl.int32, bitcast=True)
    return bits & -4 | query_side[:, None] ^ key_side[None, :]


@triton.jit
def _offset_and_side(positions, shift, WINDOW: tl.constexpr):
    y = positions // WINDOW
    x = positions % WINDOW
    side = 2 * (y + shift >= WINDOW).to(tl.int32) + (x + shift >= WINDOW).to(tl.int32)
    return y * (2 * WINDOW - 1) + x, side


@triton.jit
def dot(a, b):
    """Three TF32 products give fp32's accuracy on tensor cores; 16-bit inputs ignore this."""
    return tl.dot(a.to(b.dtype), b, input_precision='tf32x3')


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
def logits(q, k, bias, window_seams, scale):
    scores = dot(q, tl.trans(k)) * scale + bias.to(tl.float32, bitcast=True)
    return tl.where((bias & window_seams) != 0, scores + MASKED, scores)


@triton.jit
def through_unit(grad, x):
    """From the gradient of `unit(x)`: that of x, and the part along x, which changes no cosine."""
    inverse = inverse_norm(x)[:, None]
    direction = x * inverse
    along = tl.sum(grad * direction, 1)
    return (grad - direction * along[:, None]) * inverse, along
