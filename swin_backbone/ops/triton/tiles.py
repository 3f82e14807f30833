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
    """Pad, shift and partition, as arithmetic: each position's token, is it real, its region."""
    rows = tl.cdiv(height, WINDOW)
    columns = tl.cdiv(width, WINDOW)
    y = window // columns % rows * WINDOW + shift + positions // WINDOW
    x = window % columns * WINDOW + shift + positions % WINDOW
    wraps_y = y >= rows * WINDOW
    wraps_x = x >= columns * WINDOW
    y = tl.where(wraps_y, y - rows * WINDOW, y)
    x = tl.where(wraps_x, x - columns * WINDOW, x)
    image = tl.cast(window // (rows * columns), tl.int64)
    tokens = (image * height + y) * width + x
    real = (positions < WINDOW * WINDOW) & (y < height) & (x < width)
    return tokens, real, wraps_y.to(tl.int32) * 2 + wraps_x.to(tl.int32)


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
    values = load(qkv, tokens, real, slot, slots, HEAD, LANES)
    lanes = tl.arange(0, LANES)
    filler = tl.load(padding + slot * HEAD + lanes, lanes < HEAD, other=0.0)
    return tl.where(real[:, None], values, filler.to(values.dtype)[None, :])


@triton.jit
def load_bias(table, queries, keys, head, heads, WINDOW: tl.constexpr):
    """(queries, keys) from the table; -inf for keys beyond the window's last."""
    last: tl.constexpr = WINDOW * WINDOW - 1
    query = tl.minimum(queries, last)
    key = tl.minimum(keys, last)
    query = query + query // WINDOW * (WINDOW - 1) + 2 * WINDOW * (WINDOW - 1)
    key = key + key // WINDOW * (WINDOW - 1)
    bias = tl.load(table + ((query * heads + head)[:, None] - (key * heads)[None, :]))
    return tl.where(keys[None, :] <= last, bias, float('-inf'))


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
def scaled(products, q, k, scale, COSINE: tl.constexpr):
    """q·k -> the logit before its bias. Being linear, it also takes a gradient the other way."""
    if COSINE:
        return products * (inverse_norm(q) * scale)[:, None] * inverse_norm(k)[None, :]
    else:
        return products * scale


@triton.jit
def logits(q, k, bias, q_regions, k_regions, scale, COSINE: tl.constexpr):
    scores = scaled(dot(q, tl.trans(k)), q, k, scale, COSINE) + bias
    return tl.where(q_regions[:, None] == k_regions[None, :], scores, scores + MASKED)


@triton.jit
def through_norm(grad, x, COSINE: tl.constexpr):
    """A cosine does not change along its own vector: the gradient without that part, and it."""
    if COSINE:
        inverse = inverse_norm(x)
        x = x.to(tl.float32)
        along = tl.sum(grad * x, 1)
        return grad - x * (along * inverse * inverse)[:, None], along
    else:
        return grad, tl.zeros([grad.shape[0]], tl.float32)
