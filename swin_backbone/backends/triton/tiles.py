"""The steps that the attention kernels share, on a tile of one window's tokens for one head.

Logits are in units of ln 2, so that an exponential is one instruction.
"""

import triton
import triton.language as tl

from ..reference import attention as reference

MIN_SQUARED_NORM = tl.constexpr(reference.MIN_SQUARED_NORM)
LOG2_E = tl.constexpr(1.4426950408889634)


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
def dot(a, b, SPLITS: tl.constexpr):
    """On tensor cores. They round fp32 to TF32, so with SPLITS three products keep its accuracy.

    Triton's own 'tf32x3' does the same, with several more instructions for each value.
    """
    a = a.to(b.dtype)
    if SPLITS:
        a_high, b_high = _in_tf32(a), _in_tf32(b)
        total = tl.dot(a - a_high, b_high, input_precision='tf32')
        total = tl.dot(a_high, b - b_high, total, input_precision='tf32')
        total = tl.dot(a_high, b_high, total, input_precision='tf32')
    else:
        total = tl.dot(a, b, input_precision='tf32')
    return total


@triton.jit
def _in_tf32(x):
    return (x.to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True)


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
def logits(rows, columns, bias, window_seams, scale, masked, SPLITS: tl.constexpr):
    scores = dot(rows, tl.trans(columns), SPLITS) * (scale * LOG2_E)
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
