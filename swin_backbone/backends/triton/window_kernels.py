"""Attention for an image's windows that fit one tile, straight on the (B, H, W, 3C) map.

A program owns one head, and visits every `groups`-th window. Sums over windows stay in its
registers and are added up afterwards in a fixed order: there are no atomics, so the same input
gives the same bits.
"""

import triton
import triton.language as tl

from .positions import ALONG_X, ALONG_Y, SHARING, load_bias, locate, seams
from .tiles import dot, load, load_filler, logits, store, store_padding_sums, through_unit, unit


@triton.jit(do_not_specialize=[*ALONG_Y, *ALONG_X, *SHARING])
def forward(
    qkv, padding, table, temperature, out, log_sums,
    scale, masked, height, rows, period_y, roll_y, shift_y,
    width, columns, period_x, roll_x, shift_x, seam_rows, seam_columns, heads, windows, groups,
    DOWN: tl.constexpr, ACROSS: tl.constexpr, TABLE_DOWN: tl.constexpr, TABLE_ACROSS: tl.constexpr,
    HEAD: tl.constexpr, LANES: tl.constexpr,
    TILE: tl.constexpr, COSINE: tl.constexpr, SPLITS: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(0) % heads
    own = tl.arange(0, TILE)
    channels = heads * HEAD
    if COSINE:
        scale = tl.load(temperature + head)
    bias = load_bias(
        table, own[:, None], own[None, :], head, heads, 0, shift_y, shift_x,
        1, DOWN, ACROSS, 1, TABLE_DOWN, TABLE_ACROSS,
    )  # fmt: skip
    qkv += head * HEAD
    padding += head * HEAD

    for window in range(tl.program_id(0) // heads, windows, groups):
        tokens, real = locate(
            window, own, 1, 1, 1, 0, height, rows, period_y, roll_y,
            width, columns, period_x, roll_x, 1, DOWN, ACROSS,
        )  # fmt: skip
        q, k, v = _load_qkv(qkv, padding, tokens, real, channels, HEAD, LANES)
        edges = seams(window, 1, seam_rows, seam_columns, 1)
        scores = logits(unit(q, COSINE), unit(k, COSINE), bias, edges, scale, masked, SPLITS)
        peak = tl.max(scores, 1)
        weights = tl.exp2(scores - peak[:, None])
        total = tl.sum(weights, 1)
        mixed = dot(weights, v, SPLITS) * (1 / total)[:, None]
        store(out + head * HEAD, mixed, tokens, real, channels, HEAD, LANES)
        tl.store(log_sums + tokens * heads + head, peak + tl.log2(total), real)


@triton.jit
def _load_qkv(qkv, padding, tokens, real, channels, HEAD: tl.constexpr, LANES: tl.constexpr):
    q = load(qkv, tokens, real, 3 * channels, 0.0, HEAD, LANES)
    filler = load_filler(padding + channels, qkv, HEAD, LANES)
    k = load(qkv + channels, tokens, real, 3 * channels, filler, HEAD, LANES)
    filler = load_filler(padding + 2 * channels, qkv, HEAD, LANES)
    return q, k, load(qkv + 2 * channels, tokens, real, 3 * channels, filler, HEAD, LANES)


@triton.jit(do_not_specialize=[*ALONG_Y, *ALONG_X, *SHARING])
def backward(
    qkv, padding, table, temperature, log_sums, grad, grad_qkv, sums,
    scale, masked, height, rows, period_y, roll_y, shift_y,
    width, columns, period_x, roll_x, shift_x, seam_rows, seam_columns, heads, windows, groups,
    DOWN: tl.constexpr, ACROSS: tl.constexpr, TABLE_DOWN: tl.constexpr, TABLE_ACROSS: tl.constexpr,
    HEAD: tl.constexpr, LANES: tl.constexpr,
    TILE: tl.constexpr, COSINE: tl.constexpr, SPLITS: tl.constexpr,
):  # fmt: skip
    """One pass gives every gradient. A group's row of `sums` ends with each head's (N, N) bias."""
    head = tl.program_id(0) % heads
    own = tl.arange(0, TILE)
    channels = heads * HEAD
    if COSINE:
        scale = tl.load(temperature + head)
    bias = load_bias(
        table, own[:, None], own[None, :], head, heads, 0, shift_y, shift_x,
        1, DOWN, ACROSS, 1, TABLE_DOWN, TABLE_ACROSS,
    )  # fmt: skip
    qkv += head * HEAD
    padding += head * HEAD
    grad_qkv += head * HEAD
    area: tl.constexpr = DOWN * ACROSS
    grad_bias = tl.zeros([TILE, TILE], tl.float32)
    row = sums + tl.program_id(0) // heads * heads * (3 * HEAD + 1 + area * area)
    zeros = tl.zeros([LANES], tl.float32)
    store_padding_sums(row, zeros, zeros, head, heads, HEAD, LANES)
    along_queries = tl.zeros([TILE], tl.float32)

    for window in range(tl.program_id(0) // heads, windows, groups):
        tokens, real = locate(
            window, own, 1, 1, 1, 0, height, rows, period_y, roll_y,
            width, columns, period_x, roll_x, 1, DOWN, ACROSS,
        )  # fmt: skip
        is_padding = ~real & (own < area)
        q, k, v = _load_qkv(qkv, padding, tokens, real, channels, HEAD, LANES)
        q, k = unit(q, COSINE), unit(k, COSINE)
        grad_out = load(grad + head * HEAD, tokens, real, channels, 0.0, HEAD, LANES)
        # An infinite sum gives a padded query weights of zero.
        log_sum = tl.load(log_sums + tokens * heads + head, real, other=float('inf'))
        edges = seams(window, 1, seam_rows, seam_columns, 1)
        weights = tl.exp2(logits(q, k, bias, edges, scale, masked, SPLITS) - log_sum[:, None])
        grad_weights = dot(grad_out, tl.trans(v), SPLITS)
        grad_logits = weights * (grad_weights - tl.sum(weights * grad_weights, 1)[:, None])
        grad_bias += grad_logits
        grad_scores = grad_logits.to(q.dtype)

        # Each gradient is stored before the next is made, which keeps them out of local memory.
        grad_v = dot(tl.trans(weights.to(q.dtype)), grad_out, SPLITS)
        store(grad_qkv + 2 * channels, grad_v, tokens, real, 3 * channels, HEAD, LANES)
        _add_rows(row + 2 * channels + head * HEAD, grad_v, is_padding, HEAD, LANES)

        grad_k = dot(tl.trans(grad_scores), q, SPLITS) * scale
        if COSINE:
            filler = load_filler(padding + channels, qkv, HEAD, LANES)
            raw = load(qkv + channels, tokens, real, 3 * channels, filler, HEAD, LANES)
            grad_k, _along = through_unit(grad_k, raw)
        store(grad_qkv + channels, grad_k, tokens, real, 3 * channels, HEAD, LANES)
        _add_rows(row + channels + head * HEAD, grad_k, is_padding, HEAD, LANES)

        grad_q = dot(grad_scores, k, SPLITS)
        if COSINE:
            raw = load(qkv, tokens, real, 3 * channels, 0.0, HEAD, LANES)
            grad_q, along = through_unit(grad_q, raw)
            along_queries += along
        store(grad_qkv, grad_q * scale, tokens, real, 3 * channels, HEAD, LANES)

    tl.store(row + 3 * channels + head, tl.sum(along_queries, 0))
    row += 3 * channels + heads + head * area * area
    queries, keys = own[:, None], own[None, :]
    tl.store(row + queries * area + keys, grad_bias, (queries < area) & (keys < area))


@triton.jit
def _add_rows(total, values, chosen, HEAD: tl.constexpr, LANES: tl.constexpr):
    """In memory: it is rare, and `backward` has no register to spare."""
    if tl.max(chosen.to(tl.int32), 0) > 0:  # only in windows at the edge
        lanes = tl.arange(0, LANES)
        tl.debug_barrier()  # another thread may have stored what this one reads
        so_far = tl.load(total + lanes, lanes < HEAD, other=0.0)
        so_far += tl.sum(tl.where(chosen[:, None], values, 0.0), 0)
        tl.store(total + lanes, so_far, lanes < HEAD)
