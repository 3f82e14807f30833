"""Random steps of every kind, and a back end's results for them beside the reference's."""

import torch
from hypothesis import strategies as st

from swin_backbone import backends
from swin_backbone.backends import (
    Attention,
    Branch,
    DropPath,
    Linear,
    Norm,
    OutputNorm,
    Patches,
    Windows,
    geometry,
    reference,
)
from swin_backbone.backends.steps import tensors_of, with_tensors

from ..helpers import relative_error

TOLERANCES = {
    torch.float32: (1e-4, 1e-3),
    torch.float16: (1e-2, 2e-2),
    torch.bfloat16: (5e-2, 1e-1),
}


def linear(inputs, outputs, has_bias=True):
    return Linear(
        torch.randn(outputs, inputs) / inputs**0.5, torch.randn(outputs) if has_bias else None
    )


def norm(width, is_after=False):
    return Norm(1 + 0.2 * torch.randn(width), 0.2 * torch.randn(width), 1e-5, is_after)


def scores(windows, heads, cosine):
    table = torch.randn(geometry.table_rows(windows.table_size or windows.size), heads)
    return Attention(table, torch.rand(heads) * 10 + 1 if cosine else None, None, 0.2, windows)


def attention(batch, windows, heads, head, cosine=False, has_bias=True, is_cut=False):
    """An input and a step, as are the three below."""
    qkv, step = (
        torch.randn(batch, *windows.extent, 3 * heads * head),
        scores(windows, heads, cosine),
    )
    if is_cut:
        return torch.randn_like(geometry.partition(qkv, windows)), step._replace(is_cut=True)
    return qkv, step._replace(padding=torch.randn(qkv.shape[-1]) if has_bias else None)


def branch(batch, windows, heads, head, v2=False, has_bias=True, hidden=None, kept=None):
    """Attention, or with `hidden` an MLP."""
    width = heads * head
    first = linear(width, hidden or 3 * width, has_bias)
    second = linear(hidden or width, width, has_bias)
    core = None if hidden else scores(windows, heads, v2)
    drop = None if kept is None else DropPath(torch.tensor(kept[:batch]).float(), 1.25)
    return torch.randn(batch, *windows.extent, width), Branch(
        norm(width, v2), first, second, core, drop
    )


def patches(shape, size, outputs, norm_is_after, channels_last=False, is_image=False):
    x, inputs = torch.randn(shape), shape[3] * size[0] * size[1]
    if is_image:
        x = x.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
    normed = (
        None if norm_is_after is None else norm(outputs if norm_is_after else inputs, norm_is_after)
    )
    return x, Patches(normed, linear(inputs, outputs, is_image), size, channels_last)


def output_norm(shape):
    return torch.randn(shape), OutputNorm(norm(shape[3]))


@st.composite
def any_windows(draw, sides, windows):
    """Windows on an image, or on a smaller volume. Some have shrunk from a larger one."""
    axes = draw(st.sampled_from([2, 2, 3]))
    sides, windows = (sides, windows) if axes == 2 else (sides // 3 + 1, windows // 2 + 1)
    extent, size = (
        tuple(draw(st.integers(1, most)) for _ in range(axes)) for most in (sides, windows)
    )
    shift = tuple(draw(st.integers(0, side - 1)) for side in size)
    larger = tuple(side + draw(st.integers(0, 2)) for side in size)
    masked = draw(st.sampled_from([-100, -3, -torch.inf]))
    table_size = draw(st.sampled_from([None, None, larger]))
    return Windows(extent, size, shift, draw(st.booleans()), masked, table_size)


@st.composite
def any_sample(draw, sides=30, windows=9):
    """A function that makes an input and a step."""
    batch, rules = draw(st.integers(1, 3)), draw(any_windows(sides, windows))
    height, width = rules.extent[-2:]
    shape = (batch, rules, draw(st.integers(1, 3)), draw(st.integers(3, 40)))
    flags = [draw(st.booleans()) for _ in range(3)]
    kept = draw(st.none() | st.lists(st.booleans(), min_size=3, max_size=3))
    wide, channels = draw(st.integers(3, 130)), (batch, height, width, shape[3])
    patch = tuple(draw(st.integers(1, 4)) for _ in 'hw')
    function, *arguments = draw(
        st.sampled_from(
            [
                (attention, *shape, *flags),
                (branch, *shape, *flags[:2], None, kept),
                (branch, *shape, *flags[:2], wide, kept),
                (patches, channels, patch, wide, None if kept is None else flags[0], *flags[1:]),
                (output_norm, channels),
            ]
        )
    )
    return function, *arguments


def results(compute, x, step, dtype=torch.float32, device='cpu', frozen=False):
    """The result and every gradient. 16-bit dtypes run under autocast, on weights in fp32."""
    exact, drop = torch.promote_types(dtype, torch.float32), getattr(step, 'drop', None)
    step = step._replace(drop=None) if drop else step
    weights = [t.to(device, exact).clone().requires_grad_(not frozen) for t in tensors_of(step, [])]
    x, step = x.to(device, dtype).clone().requires_grad_(), with_tensors(step, iter(weights))
    if drop:
        step = step._replace(drop=drop._replace(kept=drop.kept.to(x)))
    with torch.autocast(device, dtype) if dtype != exact else torch.enable_grad():
        out = compute(x, step)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    return [out, *torch.autograd.grad(out, [x] + weights * (not frozen), grad)]


def on(backend, **options):
    return lambda x, step: backends.run(backend, x, step, **options)


def assert_like_reference(
    backend, x, step, dtype=torch.float32, device='cpu', frozen=False, **options
):
    x = x.to(dtype)
    right = results(
        lambda x, step: reference.compute(x, [step]), x, step, torch.float64, 'cpu', frozen
    )
    ours = results(on(backend, **options), x, step, dtype, device, frozen)
    errors = [relative_error(a, b) for a, b in zip(ours, right)]
    assert errors[0] <= TOLERANCES[dtype][0], errors
    assert all(error <= TOLERANCES[dtype][1] for error in errors), errors


def assert_exact_bf16_products(rows, inputs, outputs):
    """Small integers multiply and add without rounding, so one term astray shows."""
    x, weight, bias, grad = (
        torch.randint(-3, 4, shape).float()
        for shape in [(1, 1, rows, inputs), (outputs, inputs), (outputs,), (1, 1, rows, outputs)]
    )
    leaves = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    right = torch.nn.functional.linear(*leaves)
    with torch.autocast('cpu', torch.bfloat16):
        ours = backends.run('native', x, Patches(None, Linear(weight, bias), (1, 1)))
    assert torch.equal(ours, right.to(ours.dtype))
    grads = (torch.autograd.grad(out, leaves, grad.to(out)) for out in (ours, right))
    assert all(map(torch.equal, *grads))


# Rows, inputs and outputs: under, at and over a register, a panel and a block of depth.
PRODUCTS = [(1, 1, 1), (16, 32, 16), (17, 33, 49), (47, 801, 210), (900, 95, 97), (803, 530, 790)]
