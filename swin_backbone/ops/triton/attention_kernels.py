"""Shifted-window attention, straight on the (B, H, W, 3C) map.

A program owns one head and one tile of positions, and visits every `groups`-th window. Sums over
windows stay in its registers and are added up afterwards in a fixed order: there are no atomics,
so the same input gives the same bits.
"""

import triton
import triton.language as tl

from .tiles import (
    dot,
    load,
    load_bias,
    load_padded,
    locate,
    logits,
    seams,
    store,
    through_unit,
    unit,
)

# Triton would otherwise compile anew whenever one of these is 1 or a multiple of 16.
_SIZES = ['height', 'width', 'shift', 'heads', 'windows', 'groups']


@triton.jit(do_not_specialize=_SIZES)
def forward(
    qkv, padding, table, temperature, out, log_sums,
    scale, height, width, shift, heads, windows, groups,
    WINDOW: tl.constexpr, HEAD: tl.constexpr, LANES: tl.constexpr,
    TILE: tl.constexpr, TILES: tl.constexpr, COSINE: tl.constexpr,
):  # fmt: skip
    """Softmax is computed online, over the tiles of keys."""
    head = tl.program_id(0) % heads
    queries = tl.program_id(0) // heads % TILES * TILE + tl.arange(0, TILE)
    group = tl.program_id(0) // (heads * TILES)
    if COSINE:
        scale = tl.load(temperature + head)
    if TILES == 1:
        bias = load_bias(table, queries, queries, head, heads, shift, WINDOW)

    for window in range(group, windows, groups):
        q_tokens, q_real = locate(window, queries, height, width, shift, WINDOW)
        q = unit(load(qkv, q_tokens, q_real, head, 3 * heads, HEAD, LANES), COSINE)
        peak = tl.full([TILE], float('-inf'), tl.float32)
        total = tl.zeros([TILE], tl.float32)
        mixed = tl.zeros([TILE, LANES], tl.float32)
        for tile in range(TILES):
            keys = tile * TILE + tl.arange(0, TILE)
            tokens, real = locate(window, keys, height, width, shift, WINDOW)
            k = load_padded(qkv, padding, tokens, real, heads + head, 3 * heads, HEAD, LANES)
            v = load_padded(qkv, padding, tokens, real, 2 * heads + head, 3 * heads, HEAD, LANES)
            if TILES == 1:
                tile_bias = bias
            else:
                tile_bias = load_bias(table, queries, keys, head, heads, shift, WINDOW)
            scores = logits(
                q, unit(k, COSINE), tile_bias, seams(window, height, width, WINDOW), scale
            )
            new_peak = tl.maximum(peak, tl.max(scores, 1))
            weights = tl.exp(scores - new_peak[:, None])
            decay = tl.exp(peak - new_peak)
            total = total * decay + tl.sum(weights, 1)
            mixed = mixed * decay[:, None] + dot(weights, v)
            peak = new_peak
        store(out, mixed / total[:, None], q_tokens, q_real, head, heads, HEAD, LANES)
        tl.store(log_sums + q_tokens * heads + head, peak + tl.log(total), q_real)


@triton.jit
def _pair(
    qkv, padding, out, log_sums, grad, bias, window, queries, keys, head,
    scale, height, width, shift, heads,
    WINDOW: tl.constexpr, HEAD: tl.constexpr, LANES: tl.constexpr,
    TILES: tl.constexpr, COSINE: tl.constexpr,
):  # fmt: skip
    """For a tile of queries and one of keys: q, k, the output's gradient, softmax, its gradient."""
    q_tokens, q_real = locate(window, queries, height, width, shift, WINDOW)
    tokens, real = locate(window, keys, height, width, shift, WINDOW)
    q = unit(load(qkv, q_tokens, q_real, head, 3 * heads, HEAD, LANES), COSINE)
    k = load_padded(qkv, padding, tokens, real, heads + head, 3 * heads, HEAD, LANES)
    v = load_padded(qkv, padding, tokens, real, 2 * heads + head, 3 * heads, HEAD, LANES)
    grad_out = load(grad, q_tokens, q_real, head, heads, HEAD, LANES)
    # An infinite sum gives a padded query weights of zero.
    log_sum = tl.load(log_sums + q_tokens * heads + head, q_real, other=float('inf'))
    k = unit(k, COSINE)
    scores = logits(q, k, bias, seams(window, height, width, WINDOW), scale)
    weights = tl.exp(scores - log_sum[:, None])
    grad_weights = dot(grad_out, tl.trans(v))
    if TILES == 1:
        expected = tl.sum(weights * grad_weights, 1)
    else:
        mixed = load(out, q_tokens, q_real, head, heads, HEAD, LANES)
        expected = tl.sum(mixed.to(tl.float32) * grad_out.to(tl.float32), 1)
    return q, k, grad_out, weights.to(q.dtype), weights * (grad_weights - expected[:, None])


@triton.jit(do_not_specialize=_SIZES)
def backward(
    qkv, padding, table, temperature, out, log_sums, grad, grad_qkv, bias_sums, other_sums,
    scale, height, width, shift, heads, windows, groups,
    WINDOW: tl.constexpr, HEAD: tl.constexpr, LANES: tl.constexpr,
    TILE: tl.constexpr, TILES: tl.constexpr, COSINE: tl.constexpr,
):  # fmt: skip
    """The gradients of a tile's q, k and v, and its share of the padding's and temperature's.

    If one tile holds the window, one pass gives all three, and the bias's too. Otherwise the tile
    meets every other twice, as queries and as keys, and `bias_backward` does the bias.
    """
    head = tl.program_id(0) % heads
    own = tl.program_id(0) // heads % TILES * TILE + tl.arange(0, TILE)
    group = tl.program_id(0) // (heads * TILES)
    if COSINE:
        scale = tl.load(temperature + head)
    if TILES == 1:
        bias = load_bias(table, own, own, head, heads, shift, WINDOW)
        grad_bias = tl.zeros([TILE, TILE], tl.float32)
    padded_k = tl.zeros([LANES], tl.float32)
    padded_v = tl.zeros([LANES], tl.float32)
    along_queries = tl.zeros([TILE], tl.float32)

    for window in range(group, windows, groups):
        tokens, real = locate(window, own, height, width, shift, WINDOW)
        is_padding = ~real & (own < WINDOW * WINDOW)
        if TILES == 1:
            q, k, grad_out, weights, grad_logits = _pair(
                qkv, padding, out, log_sums, grad, bias, window, own, own, head,
                scale, height, width, shift, heads, WINDOW, HEAD, LANES, TILES, COSINE,
            )  # fmt: skip
            grad_bias += grad_logits
            grad_scores = grad_logits.to(q.dtype)
            grad_v = dot(tl.trans(weights), grad_out)
        else:
            grad_k = tl.zeros([TILE, LANES], tl.float32)
            grad_v = tl.zeros([TILE, LANES], tl.float32)
            for tile in range(TILES):
                queries = tile * TILE + tl.arange(0, TILE)
                tile_bias = load_bias(table, queries, own, head, heads, shift, WINDOW)
                other_q, _k, grad_out, weights, grad_logits = _pair(
                    qkv, padding, out, log_sums, grad, tile_bias, window, queries, own, head,
                    scale, height, width, shift, heads, WINDOW, HEAD, LANES, TILES, COSINE,
                )  # fmt: skip
                grad_v += dot(tl.trans(weights), grad_out)
                grad_k += dot(tl.trans(grad_logits.to(other_q.dtype)), other_q)
        # Each gradient is stored before the next is made, which keeps them out of local memory.
        store(grad_qkv, grad_v, tokens, real, 2 * heads + head, 3 * heads, HEAD, LANES)
        padded_v = _add_rows(padded_v, grad_v, is_padding)

        if TILES == 1:
            grad_k = dot(tl.trans(grad_scores), q)
        grad_k *= scale
        if COSINE:
            raw_k = load_padded(qkv, padding, tokens, real, heads + head, 3 * heads, HEAD, LANES)
            grad_k, _along = through_unit(grad_k, raw_k)
        store(grad_qkv, grad_k, tokens, real, heads + head, 3 * heads, HEAD, LANES)
        padded_k = _add_rows(padded_k, grad_k, is_padding)

        if TILES == 1:
            grad_q = dot(grad_scores, k)
        else:
            grad_q = tl.zeros([TILE, LANES], tl.float32)
            for tile in range(TILES):
                keys = tile * TILE + tl.arange(0, TILE)
                tile_bias = load_bias(table, own, keys, head, heads, shift, WINDOW)
                _q, other_k, _grad_out, _weights, grad_logits = _pair(
                    qkv, padding, out, log_sums, grad, tile_bias, window, own, keys, head,
                    scale, height, width, shift, heads, WINDOW, HEAD, LANES, TILES, COSINE,
                )  # fmt: skip
                grad_q += dot(grad_logits, other_k)
        if COSINE:
            raw_q = load(qkv, tokens, real, head, 3 * heads, HEAD, LANES)
            grad_q, along = through_unit(grad_q, raw_q)
            along_queries += along
        store(grad_qkv, grad_q * scale, tokens, real, head, 3 * heads, HEAD, LANES)

    # A row of other_sums is (3C + heads): the padding's q, k and v, then the temperature.
    row = other_sums + tl.program_id(0) // heads * heads * (3 * HEAD + 1)
    lanes = tl.arange(0, LANES)
    tl.store(row + head * HEAD + lanes, tl.zeros([LANES], tl.float32), lanes < HEAD)
    tl.store(row + (heads + head) * HEAD + lanes, padded_k, lanes < HEAD)
    tl.store(row + (2 * heads + head) * HEAD + lanes, padded_v, lanes < HEAD)
    tl.store(row + 3 * heads * HEAD + head, tl.sum(along_queries, 0))
    if TILES == 1:
        _store_bias_sum(bias_sums, grad_bias, group * heads + head, own, own, TILE)


@triton.jit(do_not_specialize=_SIZES)
def bias_backward(
    qkv, padding, table, temperature, out, log_sums, grad, bias_sums,
    scale, height, width, shift, heads, windows, groups,
    WINDOW: tl.constexpr, HEAD: tl.constexpr, LANES: tl.constexpr,
    TILE: tl.constexpr, TILES: tl.constexpr, COSINE: tl.constexpr,
):  # fmt: skip
    """For windows of several tiles: the logits' gradient in one pair of tiles, over windows."""
    head = tl.program_id(0) % heads
    queries = tl.program_id(0) // heads % TILES * TILE + tl.arange(0, TILE)
    keys = tl.program_id(0) // (heads * TILES) % TILES * TILE + tl.arange(0, TILE)
    group = tl.program_id(0) // (heads * TILES * TILES)
    if COSINE:
        scale = tl.load(temperature + head)
    bias = load_bias(table, queries, keys, head, heads, shift, WINDOW)
    grad_bias = tl.zeros([TILE, TILE], tl.float32)
    for window in range(group, windows, groups):
        _q, _k, _grad_out, _weights, grad_logits = _pair(
            qkv, padding, out, log_sums, grad, bias, window, queries, keys, head,
            scale, height, width, shift, heads, WINDOW, HEAD, LANES, TILES, COSINE,
        )  # fmt: skip
        grad_bias += grad_logits
    _store_bias_sum(bias_sums, grad_bias, group * heads + head, queries, keys, TILE * TILES)


@triton.jit
def _add_rows(total, values, chosen):
    if tl.max(chosen.to(tl.int32), 0) > 0:  # only in windows at the edge
        total += tl.sum(tl.where(chosen[:, None], values, 0.0), 0)
    return total


@triton.jit
def _store_bias_sum(bias_sums, values, index, queries, keys, SIDE: tl.constexpr):
    tl.store(bias_sums + (index * SIDE + queries[:, None]) * SIDE + keys[None, :], values)


@triton.jit(do_not_specialize=['heads'])
def table_backward(
    grad_bias, grad_table, heads, WINDOW: tl.constexpr, SIDE: tl.constexpr, BLOCK: tl.constexpr
):
    """(heads, SIDE, SIDE) -> one row of the table for each (dy, dx), summed over its queries."""
    head = tl.program_id(0) % heads
    dy = tl.program_id(0) // heads - (WINDOW - 1)
    columns = tl.arange(0, 2 * BLOCK)[:, None]
    total = tl.zeros([2 * BLOCK, BLOCK], tl.float32)
    x = tl.arange(0, BLOCK)[None, :]
    key_x = x - (columns - (WINDOW - 1))
    inside = (x < WINDOW) & (key_x >= 0) & (key_x < WINDOW)
    for y in range(tl.maximum(dy, 0), WINDOW + tl.minimum(dy, 0)):
        offsets = (head * SIDE + y * WINDOW + x) * SIDE + (y - dy) * WINDOW + key_x
        total += tl.load(grad_bias + offsets, inside, other=0.0)
    dx = tl.arange(0, 2 * BLOCK)
    rows = tl.program_id(0) // heads * (2 * WINDOW - 1) + dx
    tl.store(grad_table + rows * heads + head, tl.sum(total, 1), dx < 2 * WINDOW - 1)
