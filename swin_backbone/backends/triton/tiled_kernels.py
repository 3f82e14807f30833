"""Attention for windows of several tiles, or of three axes.

`prepare` does all the addressing once: it lists each window's tokens and lays the bias out
densely, so that the inner loops only read on. A program owns one head and one tile of positions,
and visits every `groups`-th window. There are no atomics, so the same input gives the same bits.
"""

import triton
import triton.language as tl

from .positions import ALONG_X, ALONG_Y, ALONG_Z, SHARING, load_bias, locate, seams
from .tiles import (
    add_rows,
    dot,
    load,
    load_filler,
    logits,
    store,
    store_padding_sums,
    through_unit,
    unit,
)

SIZES = ['area', 'in_image', 'seam_layers', *SHARING]


@triton.jit(do_not_specialize=[*ALONG_Z, *ALONG_Y, *ALONG_X, 'heads', 'bias_programs'])
def prepare(
    table, dense, places, depth, layers, period_z, roll_z, shift_z,
    height, rows, period_y, roll_y, shift_y, width, columns, period_x, roll_x, shift_x,
    heads, bias_programs, DEEP: tl.constexpr, DOWN: tl.constexpr, ACROSS: tl.constexpr,
    TABLE_DEEP: tl.constexpr, TABLE_DOWN: tl.constexpr, TABLE_ACROSS: tl.constexpr,
    TILE: tl.constexpr, TILES: tl.constexpr,
):  # fmt: skip
    """The first programs fill `dense`, and the others `places`.

    `dense` is (1 or 2, heads, TILES, TILES, TILE, TILE): by query and key, then by key and query.
    `places` is (an image's windows, TILES * TILE): tokens within the image, and -1 for padding.
    """
    program = tl.program_id(0)
    within = tl.arange(0, TILE)
    if program < bias_programs:
        down = program // TILES % TILES * TILE + within[:, None]
        across = program % TILES * TILE + within[None, :]
        plane = program // (TILES * TILES)
        queries = tl.where(plane < heads, down, across)
        keys = tl.where(plane < heads, across, down)
        bias = load_bias(
            table, queries, keys, plane % heads, heads, shift_z, shift_y, shift_x,
            DEEP, DOWN, ACROSS, TABLE_DEEP, TABLE_DOWN, TABLE_ACROSS,
        )  # fmt: skip
        tl.store(dense + program * TILE * TILE + within[:, None] * TILE + within[None, :], bias)
    else:
        window = program - bias_programs
        for tile in range(TILES):
            own = tile * TILE + within
            tokens, real = locate(
                window, own, depth, layers, period_z, roll_z, height, rows, period_y, roll_y,
                width, columns, period_x, roll_x, DEEP, DOWN, ACROSS,
            )  # fmt: skip
            tl.store(places + window * TILES * TILE + own, tl.where(real, tokens.to(tl.int32), -1))


@triton.jit
def _job(heads, TILE: tl.constexpr, TILES: tl.constexpr):
    """A program's head, tile and group, and the offsets of its first tile of the dense bias."""
    head = tl.program_id(0) % heads
    tile = tl.program_id(0) // heads % TILES
    within = tl.arange(0, TILE)
    offsets = (head * TILES + tile) * TILES * TILE * TILE + within[:, None] * TILE + within[None, :]
    return head, tile, tl.program_id(0) // (heads * TILES), offsets


@triton.jit
def _window(places, window, area, in_image, TILE: tl.constexpr, TILES: tl.constexpr):
    """Its image's first token, and pointers to its first tile of places."""
    listed = places + window % in_image * TILES * TILE + tl.arange(0, TILE)
    return tl.cast(window // in_image, tl.int64) * area, listed


@triton.jit(do_not_specialize=SIZES)
def forward(
    qkv, padding, temperature, dense, places, out, log_sums,
    scale, masked, area, in_image, seam_layers, seam_rows, seam_columns, heads, windows, groups,
    DEEP: tl.constexpr, TOKENS: tl.constexpr, HEAD: tl.constexpr, LANES: tl.constexpr,
    TILE: tl.constexpr, TILES: tl.constexpr, COSINE: tl.constexpr, SPLITS: tl.constexpr,
):  # fmt: skip
    """Softmax is computed online, over the tiles of keys."""
    head, own, group, offsets = _job(heads, TILE, TILES)
    channels = heads * HEAD
    if COSINE:
        scale = tl.load(temperature + head)
    k_filler = load_filler(padding + channels + head * HEAD, qkv, HEAD, LANES)
    v_filler = load_filler(padding + 2 * channels + head * HEAD, qkv, HEAD, LANES)

    for window in range(group, windows, groups):
        first, listed = _window(places, window, area, in_image, TILE, TILES)
        edges = seams(window, seam_layers, seam_rows, seam_columns, DEEP)
        image = qkv + first * 3 * channels + head * HEAD
        queries = tl.load(listed + own * TILE)
        q = unit(load(image, queries, queries >= 0, 3 * channels, 0.0, HEAD, LANES), COSINE)
        peak = tl.full([TILE], float('-inf'), tl.float32)
        total = tl.zeros([TILE], tl.float32)
        mixed = tl.zeros([TILE, LANES], tl.float32)
        for tile in range(TILES):
            keys = tl.load(listed + tile * TILE)
            k = load(image + channels, keys, keys >= 0, 3 * channels, k_filler, HEAD, LANES)
            v = load(image + 2 * channels, keys, keys >= 0, 3 * channels, v_filler, HEAD, LANES)
            bias = tl.load(dense + tile * TILE * TILE + offsets)
            scores = logits(q, unit(k, COSINE), bias, edges, scale, masked, SPLITS)
            new_peak = tl.maximum(peak, tl.max(scores, 1))
            weights = tl.exp2(scores - new_peak[:, None])
            decay = tl.exp2(peak - new_peak)
            total = total * decay + tl.sum(weights, 1)
            mixed = mixed * decay[:, None] + dot(weights, v, SPLITS)
            peak = new_peak
        mixed *= (1 / total)[:, None]
        store(out + head * HEAD, mixed, first + queries, queries >= 0, channels, HEAD, LANES)
        tl.store(log_sums + (first + queries) * heads + head, peak + tl.log2(total), queries >= 0)


@triton.jit(do_not_specialize=SIZES)
def query_backward(
    qkv, padding, temperature, dense, places, out, log_sums, grad,
    grad_qkv, expected, sums, bias_sums,
    scale, masked, area, in_image, seam_layers, seam_rows, seam_columns, heads, windows, groups,
    DEEP: tl.constexpr, TOKENS: tl.constexpr, HEAD: tl.constexpr, LANES: tl.constexpr,
    TILE: tl.constexpr, TILES: tl.constexpr, COSINE: tl.constexpr, SPLITS: tl.constexpr,
):  # fmt: skip
    """The gradients of a tile's queries, of its rows of the bias, and of the temperature.

    `bias_sums` is (groups, heads, side, side), and each program adds to rows of its own.
    `expected` gets each query's mean gradient of a weight, for `key_backward`.
    """
    head, own, group, offsets = _job(heads, TILE, TILES)
    channels = heads * HEAD
    if COSINE:
        scale = tl.load(temperature + head)
    k_filler = load_filler(padding + channels + head * HEAD, qkv, HEAD, LANES)
    v_filler = load_filler(padding + 2 * channels + head * HEAD, qkv, HEAD, LANES)
    within = tl.arange(0, TILE)
    bias_sums += ((group * heads + head) * TILES + own) * TILE * TILES * TILE
    in_sums = within[:, None] * TILES * TILE + within[None, :]
    along_queries = tl.zeros([TILE], tl.float32)

    for window in range(group, windows, groups):
        first, listed = _window(places, window, area, in_image, TILE, TILES)
        edges = seams(window, seam_layers, seam_rows, seam_columns, DEEP)
        image = qkv + first * 3 * channels + head * HEAD
        queries = tl.load(listed + own * TILE)
        real = queries >= 0
        tokens = first + queries
        q = unit(load(image, queries, real, 3 * channels, 0.0, HEAD, LANES), COSINE)
        grad_out = load(grad + head * HEAD, tokens, real, channels, 0.0, HEAD, LANES)
        mixed = load(out + head * HEAD, tokens, real, channels, 0.0, HEAD, LANES)
        mean = tl.sum(mixed.to(tl.float32) * grad_out.to(tl.float32), 1)
        tl.store(expected + tokens * heads + head, mean, real)
        # An infinite sum gives a padded query weights of zero.
        log_sum = tl.load(log_sums + tokens * heads + head, real, other=float('inf'))
        grad_q = tl.zeros([TILE, LANES], tl.float32)
        for tile in range(TILES):
            keys = tl.load(listed + tile * TILE)
            k = load(image + channels, keys, keys >= 0, 3 * channels, k_filler, HEAD, LANES)
            v = load(image + 2 * channels, keys, keys >= 0, 3 * channels, v_filler, HEAD, LANES)
            k = unit(k, COSINE)
            bias = tl.load(dense + tile * TILE * TILE + offsets)
            weights = tl.exp2(logits(q, k, bias, edges, scale, masked, SPLITS) - log_sum[:, None])
            grad_logits = weights * (dot(grad_out, tl.trans(v), SPLITS) - mean[:, None])
            so_far = tl.load(bias_sums + tile * TILE + in_sums, window != group, other=0.0)
            tl.store(bias_sums + tile * TILE + in_sums, so_far + grad_logits)
            grad_q += dot(grad_logits, k, SPLITS)
        tl.debug_barrier()  # in the next window, another thread may read what this one stored
        if COSINE:
            raw = load(image, queries, real, 3 * channels, 0.0, HEAD, LANES)
            grad_q, along = through_unit(grad_q, raw)
            along_queries += along
        store(grad_qkv + head * HEAD, grad_q * scale, tokens, real, 3 * channels, HEAD, LANES)
    row = sums + (group * TILES + own) * (3 * channels + heads)
    tl.store(row + 3 * channels + head, tl.sum(along_queries, 0))


@triton.jit(do_not_specialize=SIZES)
def key_backward(
    qkv, padding, temperature, dense, places, log_sums, grad, expected, grad_qkv, sums,
    scale, masked, area, in_image, seam_layers, seam_rows, seam_columns, heads, windows, groups,
    DEEP: tl.constexpr, TOKENS: tl.constexpr, HEAD: tl.constexpr, LANES: tl.constexpr,
    TILE: tl.constexpr, TILES: tl.constexpr, COSINE: tl.constexpr, SPLITS: tl.constexpr,
):  # fmt: skip
    """The gradients of a tile's keys and values. Logits are (keys, queries), to save transposes."""
    head, own, group, offsets = _job(heads, TILE, TILES)
    channels = heads * HEAD
    if COSINE:
        scale = tl.load(temperature + head)
    dense += heads * TILES * TILES * TILE * TILE
    padding += head * HEAD
    grad_qkv += head * HEAD
    padded_k = tl.zeros([LANES], tl.float32)
    padded_v = tl.zeros([LANES], tl.float32)

    for window in range(group, windows, groups):
        first, listed = _window(places, window, area, in_image, TILE, TILES)
        edges = seams(window, seam_layers, seam_rows, seam_columns, DEEP)
        image = qkv + first * 3 * channels + head * HEAD
        image_grad = grad + first * channels + head * HEAD
        keys = tl.load(listed + own * TILE)
        real = keys >= 0
        filler = load_filler(padding + 2 * channels, qkv, HEAD, LANES)
        v = load(image + 2 * channels, keys, real, 3 * channels, filler, HEAD, LANES)
        filler = load_filler(padding + channels, qkv, HEAD, LANES)
        k = unit(load(image + channels, keys, real, 3 * channels, filler, HEAD, LANES), COSINE)
        grad_k = tl.zeros([TILE, LANES], tl.float32)
        grad_v = tl.zeros([TILE, LANES], tl.float32)
        for tile in range(TILES):
            queries = tl.load(listed + tile * TILE)
            q = unit(load(image, queries, queries >= 0, 3 * channels, 0.0, HEAD, LANES), COSINE)
            grad_out = load(image_grad, queries, queries >= 0, channels, 0.0, HEAD, LANES)
            at = first * heads + head + queries.to(tl.int64) * heads
            log_sum = tl.load(log_sums + at, queries >= 0, other=float('inf'))
            mean = tl.load(expected + at, queries >= 0, other=0.0)
            bias = tl.load(dense + tile * TILE * TILE + offsets)
            weights = tl.exp2(logits(k, q, bias, edges, scale, masked, SPLITS) - log_sum[None, :])
            grad_v += dot(weights, grad_out, SPLITS)
            grad_logits = weights * (dot(v, tl.trans(grad_out), SPLITS) - mean[None, :])
            grad_k += dot(grad_logits, q, SPLITS)

        is_padding = ~real & (own * TILE + tl.arange(0, TILE) < TOKENS)
        store(grad_qkv + 2 * channels, grad_v, first + keys, real, 3 * channels, HEAD, LANES)
        padded_v = add_rows(padded_v, grad_v, is_padding)
        grad_k *= scale
        if COSINE:
            raw = load(image + channels, keys, real, 3 * channels, filler, HEAD, LANES)
            grad_k, _along = through_unit(grad_k, raw)
        store(grad_qkv + channels, grad_k, first + keys, real, 3 * channels, HEAD, LANES)
        padded_k = add_rows(padded_k, grad_k, is_padding)
    row = sums + (group * TILES + own) * (3 * channels + heads)
    store_padding_sums(row, padded_k, padded_v, head, heads, HEAD, LANES)
