"""The backward pass in fp32, for windows of up to 64 tokens.

All their logits would not fit the registers, and two passes over tiles would compute each twice.
So a program holds a window's keys and values, and takes its queries a strip at a time.
"""

import triton
import triton.language as tl

from .positions import seams
from .tiled_kernels import SIZES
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

STRIP = tl.constexpr(16)


@triton.jit(do_not_specialize=SIZES)
def backward(
    qkv, padding, temperature, dense, places, log_sums, grad, grad_qkv, sums,
    scale, masked, area, in_image, seam_layers, seam_rows, seam_columns, heads, windows, groups,
    DEEP: tl.constexpr, TOKENS: tl.constexpr, HEAD: tl.constexpr, LANES: tl.constexpr,
    TILE: tl.constexpr, COSINE: tl.constexpr, SPLITS: tl.constexpr,
):  # fmt: skip
    """One pass gives every gradient. A group's row of `sums` ends with each head's (N, N) bias.

    `dense` and `places` are prepared with the window as one tile. Logits are by key and query.
    """
    head, group = tl.program_id(0) % heads, tl.program_id(0) // heads
    channels = heads * HEAD
    if COSINE:
        scale = tl.load(temperature + head)
    own, within = tl.arange(0, TILE), tl.arange(0, STRIP)
    dense += (heads + head) * TILE * TILE
    padding += head * HEAD
    row = sums + group * heads * (3 * HEAD + 1 + TOKENS * TOKENS)
    bias_sums = row + 3 * channels + heads + head * TOKENS * TOKENS
    padded_k = tl.zeros([LANES], tl.float32)
    padded_v = tl.zeros([LANES], tl.float32)
    along_queries = tl.zeros([STRIP], tl.float32)

    for window in range(group, windows, groups):
        listed = places + window % in_image * TILE
        first = tl.cast(window // in_image, tl.int64) * area
        edges = seams(window, seam_layers, seam_rows, seam_columns, DEEP)
        in_qkv, in_out = first * 3 * channels + head * HEAD, first * channels + head * HEAD
        image, image_grad = qkv + in_qkv, grad_qkv + in_qkv
        keys = tl.load(listed + own)
        filler = load_filler(padding + 2 * channels, qkv, HEAD, LANES)
        v = load(image + 2 * channels, keys, keys >= 0, 3 * channels, filler, HEAD, LANES)
        filler = load_filler(padding + channels, qkv, HEAD, LANES)
        k = unit(load(image + channels, keys, keys >= 0, 3 * channels, filler, HEAD, LANES), COSINE)
        grad_k = tl.zeros([TILE, LANES], tl.float32)
        grad_v = tl.zeros([TILE, LANES], tl.float32)
        for start in range(0, TOKENS, STRIP):
            queries = tl.load(listed + start + within)
            real = queries >= 0
            raw = load(image, queries, real, 3 * channels, 0.0, HEAD, LANES)
            q = unit(raw, COSINE)
            grad_out = load(grad + in_out, queries, real, channels, 0.0, HEAD, LANES)
            # An infinite sum gives a padded query weights of zero.
            log_sum = tl.load(log_sums + (first + queries) * heads + head, real, other=float('inf'))
            bias = tl.load(dense + start + (own[:, None] * TILE + within[None, :]))
            weights = tl.exp2(logits(k, q, bias, edges, scale, masked, SPLITS) - log_sum[None, :])
            grad_v += dot(weights, grad_out, SPLITS)
            grad_weights = dot(v, tl.trans(grad_out), SPLITS)
            grad_logits = weights * (grad_weights - tl.sum(weights * grad_weights, 0)[None, :])
            grad_k += dot(grad_logits, q, SPLITS)

            pointers = bias_sums + start * TOKENS + (within[None, :] * TOKENS + own[:, None])
            exists = (own[:, None] < TOKENS) & (start + within[None, :] < TOKENS)
            so_far = tl.load(pointers, exists & (window != group), other=0.0)
            tl.store(pointers, so_far + grad_logits, exists)
            # Transposed, or before sm_90 Triton would share out every product by its few columns.
            grad_q = tl.trans(dot(tl.trans(k), grad_logits, SPLITS))
            if COSINE:
                grad_q, along = through_unit(grad_q, raw)
                along_queries += along
            store(image_grad, grad_q * scale, queries, real, 3 * channels, HEAD, LANES)
        tl.debug_barrier()  # in the next window, another thread may read what this one stored

        is_padding = (keys < 0) & (own < TOKENS)
        store(image_grad + 2 * channels, grad_v, keys, keys >= 0, 3 * channels, HEAD, LANES)
        padded_v = add_rows(padded_v, grad_v, is_padding)
        grad_k *= scale
        if COSINE:
            raw_k = load(image + channels, keys, keys >= 0, 3 * channels, filler, HEAD, LANES)
            grad_k, _along = through_unit(grad_k, raw_k)
        store(image_grad + channels, grad_k, keys, keys >= 0, 3 * channels, HEAD, LANES)
        padded_k = add_rows(padded_k, grad_k, is_padding)
    store_padding_sums(row, padded_k, padded_v, head, heads, HEAD, LANES)
    tl.store(row + 3 * channels + head, tl.sum(along_queries, 0))
