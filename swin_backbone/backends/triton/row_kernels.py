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
def _norm(x, gain, bias, lanes, offsets, inside, eps, WIDTH: tl.constexpr):
    unit, _ = _standardise(x, offsets, inside, eps, WIDTH)
    y = unit * tl.load(gain + lanes, lanes < WIDTH)[None, :]
    return y + tl.load(bias + lanes, lanes < WIDTH)[None, :]


@triton.jit
def _through_norm(grad_unit, unit, inverse_std, WIDTH: tl.constexpr):
    along = unit * tl.sum(grad_unit * unit, 1)[:, None] + tl.sum(grad_unit, 1)[:, None]
    return (grad_unit - along / WIDTH) * inverse_std


@triton.jit
def _dropped(values, kept, scale, area, index, tokens, ROWS: tl.constexpr):
    """Drop-path on a block of rows. `area` is an image's tokens, or 0 without drop-path."""
    rows = index * ROWS + tl.arange(0, ROWS)
    factors = tl.load(kept + rows // tl.maximum(area, 1), (rows < tokens) & (area > 0), other=1.0)
    return values.to(tl.float32) * (factors.to(tl.float32) * scale)[:, None]


@triton.jit(do_not_specialize=['tokens'])
def norm(
    x, gain, bias, out, eps, tokens, WIDTH: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr
):
    lanes = tl.arange(0, LANES)
    offsets, inside = _block(tl.program_id(0), tokens, lanes, WIDTH, ROWS)
    y = _norm(x, gain, bias, lanes, offsets, inside, eps, WIDTH)
    tl.store(out + offsets, y.to(out.dtype.element_ty), inside)


@triton.jit(do_not_specialize=['area', 'tokens'])
def add_norm(
    x, y, gain, bias, kept, out, scale, area, eps, tokens,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """The end of V2's branch: `x + drop(norm(y))`."""
    lanes = tl.arange(0, LANES)
    offsets, inside = _block(tl.program_id(0), tokens, lanes, WIDTH, ROWS)
    normed = _norm(y, gain, bias, lanes, offsets, inside, eps, WIDTH)
    total = _dropped(normed, kept, scale, area, tl.program_id(0), tokens, ROWS)
    total += tl.load(x + offsets, inside).to(tl.float32)
    tl.store(out + offsets, total.to(out.dtype.element_ty), inside)


@triton.jit(do_not_specialize=[*_SIZES, 'area'])
def add_norm_backward(
    grad, y, gain, kept, grad_y, x, cast, sums, scale, area, eps, tokens, start, stride,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """The gradient of `y`; and on the same rows, `x` in the dtype of `cast`, if that is another.

    The sums are of that gradient, the gain's and the bias's.
    """
    lanes = tl.arange(0, LANES)
    gains = tl.load(gain + lanes, lanes < WIDTH, other=0.0)[None, :]
    of_y = tl.zeros([ROWS, LANES], tl.float32)
    of_gain = tl.zeros([ROWS, LANES], tl.float32)
    of_bias = tl.zeros([ROWS, LANES], tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(tokens, ROWS), tl.num_programs(0)):
        offsets, inside = _block(index, tokens, lanes, WIDTH, ROWS)
        unit, inverse_std = _standardise(y, offsets, inside, eps, WIDTH)
        values = tl.load(grad + offsets, inside, other=0.0)
        values = _dropped(values, kept, scale, area, index, tokens, ROWS)
        of_gain += values * unit
        of_bias += values
        values = tl.where(inside, _through_norm(values * gains, unit, inverse_std, WIDTH), 0.0)
        tl.store(grad_y + offsets, values.to(grad_y.dtype.element_ty), inside)
        of_y += values
        if cast.dtype.element_ty != x.dtype.element_ty:
            copy = tl.load(x + offsets, inside).to(tl.float32)
            tl.store(cast + offsets, copy.to(cast.dtype.element_ty), inside)
    row = sums + tl.program_id(0) * stride + start + lanes
    tl.store(row, tl.sum(of_y, 0), lanes < WIDTH)
    tl.store(row + WIDTH, tl.sum(of_gain, 0), lanes < WIDTH)
    tl.store(row + 2 * WIDTH, tl.sum(of_bias, 0), lanes < WIDTH)


@triton.jit(do_not_specialize=[*_SIZES, 'area'])
def begin_backward(
    grad, kept, grad_y, x, gain, bias, normed, sums, scale, area, eps, tokens, start, stride,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """For V1: drop-path's gradient, with its sum; and on the same rows, the norm of `x` again."""
    lanes = tl.arange(0, LANES)
    total = tl.zeros([ROWS, LANES], tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(tokens, ROWS), tl.num_programs(0)):
        offsets, inside = _block(index, tokens, lanes, WIDTH, ROWS)
        values = tl.load(grad + offsets, inside, other=0.0)
        values = _dropped(values, kept, scale, area, index, tokens, ROWS)
        tl.store(grad_y + offsets, values.to(grad_y.dtype.element_ty), inside)
        total += values
        y = _norm(x, gain, bias, lanes, offsets, inside, eps, WIDTH)
        tl.store(normed + offsets, y.to(normed.dtype.element_ty), inside)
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
        total = _through_norm(grad_y * gains, unit, inverse_std, WIDTH)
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
