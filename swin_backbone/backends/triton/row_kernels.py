"""Layer norm, drop-path and GELU on (tokens, C), each with its casts and its neighbours folded in.

A backward kernel loops over its share of the tokens, and leaves its sums over them in its row of
`sums`, from the column `start`. One launch then adds up the rows for a whole branch.
"""

import triton
import triton.language as tl

_SIZES = ['tokens', 'start', 'stride']


@triton.jit
def _standardise(x, offsets, inside, eps, WIDTH: tl.constexpr):
    values = tl.load(x + offsets, inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, values - (tl.sum(values, 1) / WIDTH)[:, None], 0.0)
    inverse_std = tl.rsqrt(tl.sum(centred * centred, 1) / WIDTH + eps)[:, None]
    return centred * inverse_std, inverse_std


@triton.jit
def _block(index, tokens, lanes, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    rows = tl.cast(index, tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return rows * WIDTH + lanes[None, :], (rows < tokens) & (lanes[None, :] < WIDTH)


@triton.jit
def _store_norm(x, gain, bias, out, lanes, offsets, inside, eps, WIDTH: tl.constexpr):
    unit, _ = _standardise(x, offsets, inside, eps, WIDTH)
    y = unit * tl.load(gain + lanes, lanes < WIDTH)[None, :]
    y += tl.load(bias + lanes, lanes < WIDTH)[None, :]
    tl.store(out + offsets, y.to(out.dtype.element_ty), inside)


@triton.jit(do_not_specialize=['tokens'])
def norm(
    x, gain, bias, out, eps, tokens, WIDTH: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr
):
    lanes = tl.arange(0, LANES)
    offsets, inside = _block(tl.program_id(0), tokens, lanes, WIDTH, ROWS)
    _store_norm(x, gain, bias, out, lanes, offsets, inside, eps, WIDTH)


@triton.jit(do_not_specialize=[*_SIZES, 'area', 'has_norm'])
def begin_backward(
    grad, kept, grad_y, x, gain, bias, normed, sums, scale, eps, area, has_norm,
    tokens, start, stride,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """Drop-path's gradient, with its sum; and on the same rows, the norm of `x` once more.

    `area` is an image's tokens, or 0 without drop-path.
    """
    lanes = tl.arange(0, LANES)
    total = tl.zeros([ROWS, LANES], tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(tokens, ROWS), tl.num_programs(0)):
        offsets, inside = _block(index, tokens, lanes, WIDTH, ROWS)
        rows = index * ROWS + tl.arange(0, ROWS)
        factors = tl.load(
            kept + rows // tl.maximum(area, 1), (rows < tokens) & (area > 0), other=1.0
        )
        values = tl.load(grad + offsets, inside, other=0.0).to(tl.float32)
        values *= (factors.to(tl.float32) * scale)[:, None]
        tl.store(grad_y + offsets, values.to(grad_y.dtype.element_ty), inside)
        total += values
        if has_norm != 0:
            _store_norm(x, gain, bias, normed, lanes, offsets, inside, eps, WIDTH)
    tl.store(sums + tl.program_id(0) * stride + start + lanes, tl.sum(total, 0), lanes < WIDTH)


@triton.jit(do_not_specialize=[*_SIZES, 'has_skip'])
def norm_backward(
    x, gain, grad, grad_skip, grad_x, sums, eps, has_skip, tokens, start, stride,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """Adds the residual's gradient on the way. The sums are the gain's, then the bias's."""
    lanes = tl.arange(0, LANES)
    gains = tl.load(gain + lanes, lanes < WIDTH, other=0.0)[None, :]
    grad_gain = tl.zeros([ROWS, LANES], tl.float32)
    grad_bias = tl.zeros([ROWS, LANES], tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(tokens, ROWS), tl.num_programs(0)):
        offsets, inside = _block(index, tokens, lanes, WIDTH, ROWS)
        unit, inverse_std = _standardise(x, offsets, inside, eps, WIDTH)
        grad_y = tl.load(grad + offsets, inside, other=0.0).to(tl.float32)
        grad_gain += grad_y * unit
        grad_bias += grad_y
        grad_unit = grad_y * gains
        along = unit * tl.sum(grad_unit * unit, 1)[:, None] + tl.sum(grad_unit, 1)[:, None]
        total = (grad_unit - along / WIDTH) * inverse_std
        if has_skip != 0:
            total += tl.load(grad_skip + offsets, inside, other=0.0).to(tl.float32)
        tl.store(grad_x + offsets, total.to(grad_x.dtype.element_ty), inside)
    row = sums + tl.program_id(0) * stride + start + lanes
    tl.store(row, tl.sum(grad_gain, 0), lanes < WIDTH)
    tl.store(row + WIDTH, tl.sum(grad_bias, 0), lanes < WIDTH)


@triton.jit(do_not_specialize=_SIZES)
def gelu_backward(
    hidden, grad, active, sums, tokens, start, stride,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """Recomputes GELU, and turns `grad` into that of `hidden`, LANES columns a program."""
    strips: tl.constexpr = (WIDTH + LANES - 1) // LANES
    share = tl.program_id(0) // strips
    lanes = tl.program_id(0) % strips * LANES + tl.arange(0, LANES)
    total = tl.zeros([ROWS, LANES], tl.float32)
    for index in range(share, tl.cdiv(tokens, ROWS), tl.num_programs(0) // strips):
        offsets, inside = _block(index, tokens, lanes, WIDTH, ROWS)
        x = tl.load(hidden + offsets, inside, other=0.0).to(tl.float32)
        cdf = 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
        slope = cdf + x * tl.exp(-0.5 * x * x) * 0.3989422804014327
        grad_x = tl.load(grad + offsets, inside, other=0.0).to(tl.float32) * slope
        tl.store(active + offsets, (x * cdf).to(active.dtype.element_ty), inside)
        tl.store(grad + offsets, grad_x.to(grad.dtype.element_ty), inside)
        total += grad_x
    tl.store(sums + share * stride + start + lanes, tl.sum(total, 0), lanes < WIDTH)
