"""Multi-scale deformable attention, with the softmax and the locations inside.

A program takes one head of ROWS neighbouring queries, whose samples overlap in the cache. Tiles are
(queries, points), and (queries, points, channels) for what is sampled.

The levels' sizes are read here, since the host would have to wait for them. A level that does not
fit the value is not sampled, and makes the result NaN.
"""

import triton
import triton.language as tl

_SIZES = ['pixels', 'queries', 'heads']


@triton.jit
def _job(queries, heads, ROWS: tl.constexpr):
    """A program's image and head, its queries in the whole batch, and which of them exist."""
    blocks = tl.cdiv(queries, ROWS)
    head = tl.program_id(0) % heads
    image = (tl.program_id(0) // (heads * blocks)).to(tl.int64)
    own = tl.program_id(0) // heads % blocks * ROWS + tl.arange(0, ROWS)[:, None]
    return image, head, image * queries + own, own < queries


@triton.jit
def _softmax_sums(weights, rows, exists, COUNT: tl.constexpr, SLOTS: tl.constexpr):
    """(ROWS, 1) twice: the largest logit, and 1 over the sum of exponentials below it."""
    slots = tl.arange(0, SLOTS)[None, :]
    logits = tl.load(weights + rows * COUNT + slots, exists & (slots < COUNT), other=0.0)
    logits = tl.where(slots < COUNT, logits.to(tl.float32), float('-inf'))
    peak = tl.max(logits, 1)[:, None]
    return peak, 1 / tl.sum(tl.exp(logits - peak), 1)[:, None]


@triton.jit
def _level(sizes, starts, level, pixels):
    """A level's height, width and first pixel, and NaN unless it fits the value, or else 0."""
    height, width = tl.load(sizes + 2 * level), tl.load(sizes + 2 * level + 1)
    start = tl.load(starts + level)
    least = tl.minimum(tl.minimum(height, width), start)
    most = tl.maximum(tl.maximum(height, width), start)
    fits = (least >= 0) & (most < 2147483647) & (start + height * width <= pixels)
    height = tl.where(fits, height, 0).to(tl.int32)
    return height, width.to(tl.int32), start.to(tl.int32), tl.where(fits, 0.0, float('nan'))


@triton.jit
def _places(
    locations, anchors, samples, anchor_rows, exists, inside, height, width,
    POINTS: tl.constexpr, ANCHOR: tl.constexpr,
):  # fmt: skip
    """The samples' x and y in pixels, and how far each moves for a unit of its location."""
    x = tl.load(locations + 2 * samples, inside, other=0.0).to(tl.float32)
    y = tl.load(locations + 2 * samples + 1, inside, other=0.0).to(tl.float32)
    across, down = width.to(tl.float32), height.to(tl.float32)
    step_x = tl.zeros(x.shape, tl.float32) + across
    step_y = tl.zeros(x.shape, tl.float32) + down
    if ANCHOR > 0:
        anchor = anchors + anchor_rows * ANCHOR
        if ANCHOR == 2:  # rounded as torch divides: new models sample exactly between pixels
            x, y = tl.div_rn(x, step_x), tl.div_rn(y, step_y)
            step_x = tl.full(x.shape, 1.0, tl.float32)
            step_y = step_x
        else:
            part_x = tl.load(anchor + 2, exists, other=0.0) * (0.5 / POINTS)
            part_y = tl.load(anchor + 3, exists, other=0.0) * (0.5 / POINTS)
            x, y, step_x, step_y = x * part_x, y * part_y, step_x * part_x, step_y * part_y
        x += tl.load(anchor, exists, other=0.0)
        y += tl.load(anchor + 1, exists, other=0.0)
    return x * across - 0.5, y * down - 0.5, step_x, step_y


@triton.jit
def _corners(x, y, inside, height, width, start):
    """A sample's upper left pixel, a bit for each corner in the map, and its two fractions."""
    inside = inside & (x > -1) & (y > -1) & (x < width) & (y < height)  # false for NaN
    x, y = tl.where(inside, x, 0.0), tl.where(inside, y, 0.0)
    left, top = tl.floor(x).to(tl.int32), tl.floor(y).to(tl.int32)
    columns = tl.where((left >= 0) & (left < width), 5, 0) | tl.where(left + 1 < width, 10, 0)
    rows = tl.where((top >= 0) & (top < height), 3, 0) | tl.where(top + 1 < height, 12, 0)
    return start + top * width + left, tl.where(inside, columns & rows, 0), x - left, y - top


@triton.jit
def _corner(
    first, bits, width, stride, CORNER: tl.constexpr, HEAD: tl.constexpr, LANES: tl.constexpr
):
    """(ROWS, points, LANES) twice: one corner's offsets within a head, and which are in the map."""
    lanes = tl.arange(0, LANES)[None, None, :]
    pixel = first[:, :, None] + (CORNER // 2 * width + CORNER % 2)
    return pixel * stride * HEAD + lanes, (bits[:, :, None] & (1 << CORNER) != 0) & (lanes < HEAD)


@triton.jit(do_not_specialize=_SIZES)
def forward(
    value, locations, weights, anchors, sizes, starts, out, pixels, queries, heads,
    HEAD: tl.constexpr, LANES: tl.constexpr, LEVELS: tl.constexpr, POINTS: tl.constexpr,
    SLOTS: tl.constexpr, ALL_SLOTS: tl.constexpr, ANCHOR: tl.constexpr, LOGITS: tl.constexpr,
    ROWS: tl.constexpr,
):  # fmt: skip
    image, head, query, exists = _job(queries, heads, ROWS)
    value += (image * pixels * heads + head) * HEAD
    rows = query * heads + head
    if LOGITS:
        peak, inverse_total = _softmax_sums(weights, rows, exists, LEVELS * POINTS, ALL_SLOTS)
    total = tl.zeros([ROWS, SLOTS, LANES], tl.float32)
    for level in range(LEVELS):
        height, width, start, fault = _level(sizes, starts, level, pixels)
        for part in range(0, POINTS, SLOTS):
            points = part + tl.arange(0, SLOTS)[None, :]
            samples, inside = (rows * LEVELS + level) * POINTS + points, exists & (points < POINTS)
            weight = tl.load(weights + samples, inside, other=0.0).to(tl.float32)
            if LOGITS:
                weight = tl.where(inside, tl.exp(weight - peak) * inverse_total, 0.0)
            x, y, _step_x, _step_y = _places(
                locations, anchors, samples, query * LEVELS + level, exists, inside, height, width,
                POINTS, ANCHOR,
            )  # fmt: skip
            first, bits, right, below = _corners(x, y, inside, height, width, start)
            right, below, weight = (
                right[:, :, None],
                below[:, :, None],
                (weight + fault)[:, :, None],
            )
            for corner in tl.static_range(4):
                at, is_real = _corner(first, bits, width, heads, corner, HEAD, LANES)
                share = weight * (right if corner % 2 else 1 - right)
                share *= below if corner // 2 else 1 - below
                total += share * tl.load(value + at, is_real, other=0.0).to(tl.float32)
    lanes = tl.arange(0, LANES)[None, :]
    result = tl.sum(total, 1).to(out.dtype.element_ty)
    tl.store(out + rows * HEAD + lanes, result, exists & (lanes < HEAD))


@triton.jit(do_not_specialize=_SIZES)
def backward(
    value, locations, weights, anchors, sizes, starts, grad,
    grad_value, grad_locations, grad_weights, pixels, queries, heads,
    HEAD: tl.constexpr, LANES: tl.constexpr, LEVELS: tl.constexpr, POINTS: tl.constexpr,
    SLOTS: tl.constexpr, ALL_SLOTS: tl.constexpr, ANCHOR: tl.constexpr, LOGITS: tl.constexpr,
    ROWS: tl.constexpr,
):  # fmt: skip
    """`grad_value` holds zeros, and is added to with atomics. It and `grad_weights` are fp32."""
    image, head, query, exists = _job(queries, heads, ROWS)
    value += (image * pixels * heads + head) * HEAD
    grad_value += (image * pixels * heads + head) * HEAD
    rows = query * heads + head
    if LOGITS:
        peak, inverse_total = _softmax_sums(weights, rows, exists, LEVELS * POINTS, ALL_SLOTS)
    lanes = tl.arange(0, LANES)[None, :]
    grad_out = tl.load(grad + rows * HEAD + lanes, exists & (lanes < HEAD), other=0.0)
    grad_out = grad_out.to(tl.float32)[:, None, :]
    expected = tl.zeros([ROWS, SLOTS], tl.float32)
    for level in range(LEVELS):
        height, width, start, fault = _level(sizes, starts, level, pixels)
        for part in range(0, POINTS, SLOTS):
            points = part + tl.arange(0, SLOTS)[None, :]
            samples, inside = (rows * LEVELS + level) * POINTS + points, exists & (points < POINTS)
            weight = tl.load(weights + samples, inside, other=0.0).to(tl.float32)
            if LOGITS:
                weight = tl.where(inside, tl.exp(weight - peak) * inverse_total, 0.0)
            x, y, step_x, step_y = _places(
                locations, anchors, samples, query * LEVELS + level, exists, inside, height, width,
                POINTS, ANCHOR,
            )  # fmt: skip
            first, bits, right, below = _corners(x, y, inside, height, width, start)
            right, below = right[:, :, None], below[:, :, None]
            mixed = tl.zeros([ROWS, SLOTS, LANES], tl.float32)
            along_x = tl.zeros([ROWS, SLOTS, LANES], tl.float32)
            along_y = tl.zeros([ROWS, SLOTS, LANES], tl.float32)
            for corner in tl.static_range(4):
                at, is_real = _corner(first, bits, width, heads, corner, HEAD, LANES)
                share_x = right if corner % 2 else 1 - right
                share_y = below if corner // 2 else 1 - below
                sample = tl.load(value + at, is_real, other=0.0).to(tl.float32)
                mixed += share_x * share_y * sample
                along_x += (share_y if corner % 2 else -share_y) * sample
                along_y += (share_x if corner // 2 else -share_x) * sample
                spread = weight[:, :, None] * share_x * share_y * grad_out
                tl.atomic_add(grad_value + at, spread, is_real, sem='relaxed')
            of_weight = tl.sum(mixed * grad_out, 2) + fault
            of_x = tl.where(bits != 0, tl.sum(along_x * grad_out, 2) * weight * step_x, 0.0)
            of_y = tl.where(bits != 0, tl.sum(along_y * grad_out, 2) * weight * step_y, 0.0)
            tl.store(grad_locations + 2 * samples, of_x.to(grad_locations.dtype.element_ty), inside)
            of_y = of_y.to(grad_locations.dtype.element_ty)
            tl.store(grad_locations + 2 * samples + 1, of_y, inside)
            tl.store(grad_weights + samples, of_weight, inside)
            expected += tl.where(inside, weight * of_weight, 0.0)
    if LOGITS:
        tl.debug_barrier()  # another thread may have stored what this one reads
        slots = tl.arange(0, ALL_SLOTS)[None, :]
        every, is_slot = rows * (LEVELS * POINTS) + slots, exists & (slots < LEVELS * POINTS)
        shares = tl.exp(tl.load(weights + every, is_slot, other=0.0).to(tl.float32) - peak)
        of_shares = tl.load(grad_weights + every, is_slot, other=0.0) - tl.sum(expected, 1)[:, None]
        tl.store(grad_weights + every, shares * inverse_total * of_shares, is_slot)
