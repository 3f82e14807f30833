"""Layer norm and GELU on (tokens, C), each with its casts and its neighbours folded in."""

import triton
import triton.language as tl


@triton.jit
def _standardise(x, offsets, inside, eps, WIDTH: tl.constexpr):
    values = tl.load(x + offsets, inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, values - (tl.sum(values, 1) / WIDTH)[:, None], 0.0)
    inverse_std = tl.rsqrt(tl.sum(centred * centred, 1) / WIDTH + eps)[:, None]
    return centred * inverse_std, inverse_std


@triton.jit
def _block(index, tokens, WIDTH: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr):
    rows = tl.cast(index, tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    lanes = tl.arange(0, LANES)[None, :]
    return rows * WIDTH + lanes, (rows < tokens) & (lanes < WIDTH)


@triton.jit(do_not_specialize=['tokens'])
def norm(
    x, gain, shift, out, eps, tokens, WIDTH: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr
):
    offsets, inside = _block(tl.program_id(0), tokens, WIDTH, ROWS, LANES)
    lanes = tl.arange(0, LANES)[None, :]
    unit, _ = _standardise(x, offsets, inside, eps, WIDTH)
    y = unit * tl.load(gain + lanes, lanes < WIDTH) + tl.load(shift + lanes, lanes < WIDTH)
    tl.store(out + offsets, y.to(out.dtype.element_ty), inside)


@triton.jit(do_not_specialize=['tokens', 'has_skip'])
def norm_backward(
    x, gain, grad, grad_skip, grad_x, sums, eps, tokens, has_skip,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """Adds the residual's gradient on the way. `sums` is (programs, 2, C): gain and shift."""
    lanes = tl.arange(0, LANES)
    gains = tl.load(gain + lanes, lanes < WIDTH, other=0.0)[None, :]
    grad_gain = tl.zeros([ROWS, LANES], tl.float32)
    grad_shift = tl.zeros([ROWS, LANES], tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(tokens, ROWS), tl.num_programs(0)):
        offsets, inside = _block(index, tokens, WIDTH, ROWS, LANES)
        unit, inverse_std = _standardise(x, offsets, inside, eps, WIDTH)
        grad_y = tl.load(grad + offsets, inside, other=0.0).to(tl.float32)
        grad_gain += grad_y * unit
        grad_shift += grad_y
        grad_unit = grad_y * gains
        along = unit * tl.sum(grad_unit * unit, 1)[:, None] + tl.sum(grad_unit, 1)[:, None]
        total = (grad_unit - along / WIDTH) * inverse_std
        if has_skip != 0:
            total += tl.load(grad_skip + offsets, inside, other=0.0).to(tl.float32)
        tl.store(grad_x + offsets, total.to(grad_x.dtype.element_ty), inside)
    row = sums + tl.program_id(0) * 2 * WIDTH + lanes
    tl.store(row, tl.sum(grad_gain, 0), lanes < WIDTH)
    tl.store(row + WIDTH, tl.sum(grad_shift, 0), lanes < WIDTH)


@triton.jit(do_not_specialize=['tokens'])
def gelu_backward(hidden, grad, active, tokens, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Recomputes the activation, and turns `grad` into the gradient of `hidden`."""
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < tl.cast(tokens, tl.int64) * WIDTH
    x = tl.load(hidden + offsets, inside, other=0.0).to(tl.float32)
    cdf = 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
    slope = cdf + x * tl.exp(-0.5 * x * x) * 0.3989422804014327
    grad_x = tl.load(grad + offsets, inside, other=0.0).to(tl.float32) * slope
    tl.store(active + offsets, (x * cdf).to(active.dtype.element_ty), inside)
    tl.store(grad + offsets, grad_x.to(grad.dtype.element_ty), inside)
