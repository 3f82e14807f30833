"""The kernels against the reference, on the user's device, before a model first relies on them.

Inputs have the model's own widths and heads. They hold two maps with several windows along each
axis, padded and shifted, and the work is shared out so that every program loops.

A kernel is compiled anew for each mix of dtypes, and autocast makes many. So the kernels of a norm
are checked within a whole step, which launches them as the model's step will.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...torch_internals import allows_tf32
from .. import reference
from ..geometry import Sides, Windows, table_rows
from ..interface import Case, Sampling
from ..portable.patches import PatchKernel
from ..reference.attention import attend
from ..steps import (
    Attention,
    BiasMlp,
    Branch,
    DeformableAttention,
    DropPath,
    FocalLoss,
    Linear,
    Norm,
    Patches,
    normed_dtype,
    tensors_of,
    with_tensors,
)
from . import attention, bias_mlp, branch, deformable_attention, focal_loss, rows
from .launch import forced_shares

# Of the largest value. Wide enough for rounding; a wrong index is off by about 1.
_TOLERANCE = {torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
_OTHER_WIDTH = 128  # of a step's linear layers, on the side away from its norm


def check(case: Case) -> None:
    """Raise unless the kernels that this case needs compile and give the right numbers."""
    device, dtype = case.device, case.dtype

    def check_all() -> None:
        with forced_shares(2):
            if case.kind is DeformableAttention:
                _deformable_attention(device, dtype, case.width, case.variant)
            if case.kind is FocalLoss:
                _focal_loss(device, dtype, case.variant)
            if case.heads:
                shape = (case.window, case.table_size, case.heads, case.width // case.heads)
                _attention(device, dtype, case.allows_tf32, *shape, case.is_cosine)
            if case.kind is BiasMlp:
                _bias_mlp(device, case.width, case.inner)
            if case.kind is Branch and not case.heads:
                _gelu(device, dtype, case.inner)
            if case.kind in (Branch, Patches) and case.norm_is_after is not None:
                width = case.inner if case.kind is Patches and case.norm_is_after else case.width
                dtypes = (dtype, case.input_dtype, case.norm_dtype)
                _step(case.kind, device, *dtypes, width, case.norm_is_after)

    # A new thread is free of the caller's autocast, inference mode and saved-tensor hooks.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(check_all).result()


@cache
def _attention(
    device: torch.device,
    dtype: torch.dtype,
    tf32: bool,
    size: Sides,
    table_size: Sides | None,
    heads: int,
    head: int,
    cosine: bool,
) -> None:
    counts = [2] * (len(size) - 1) + [3]
    extent = tuple(count * side - (side > 1) for count, side in zip(counts, size))
    windows = Windows(extent, size, tuple(side // 2 for side in size), table_size=table_size)
    shapes = [(2, *extent, 3, heads, head), (table_rows(table_size or size), heads), (heads,)]
    qkv, table, temperature, padding, grad = _random(
        dtype, *shapes, (3, heads, head), (2, *extent, heads, head)
    )
    temperature = temperature.abs() + 2

    def step(table: Tensor, temperature: Tensor, padding: Tensor) -> Attention:
        return Attention(
            table, temperature if cosine else None, padding.flatten(), head**-0.5, windows
        )

    on_device = step(*(x.to(device) for x in (table, temperature, padding)))
    inputs, grad_out = qkv.flatten(-3).to(device), grad.flatten(-2).to(device)
    for _ in range(1 + (device.type == 'cuda')):  # a kernel's first launch takes another way
        out, saved = attention.forward(inputs, on_device, dtype, True)
        grad_qkv, grads = attention.backward(grad_out, inputs, on_device, dtype, saved, True)
    out, grad_qkv = out.cpu().view(grad.shape), grad_qkv.cpu().view(qkv.shape)
    assert grads.padding is not None

    what, precision = f'attention with window {size}', torch.float16 if tf32 else dtype
    for i in range(heads):  # one at a time, or large windows would take gigabytes
        one = slice(i, i + 1)
        *expected, of_temperature, of_padding = _expected(
            lambda x, *rest: attend(x.flatten(-3), step(*rest)),
            [qkv[..., one, :], table[:, one], temperature[one], padding[:, one]],
            grad[..., i, :],
        )
        results = [out[..., i, :], grad_qkv[..., one, :], grads.table[:, one]]
        results.append(grads.padding.view(padding.shape)[:, one])
        _compare(what, precision, results, [*expected, of_padding])
        if grads.temperature is not None:
            # A sum over all logits, which may be near 0. Its rounding grows with its terms.
            terms = float(expected[2].norm()) * head**-0.5
            _compare(what, precision, [grads.temperature[one]], [of_temperature], max(terms, 1))


@cache
def _step(
    kind: type,
    device: torch.device,
    dtype: torch.dtype,
    input_dtype: torch.dtype,
    norm_dtype: torch.dtype,
    width: int,
    is_after: bool,
) -> None:
    """Check an MLP's branch, or patches, around a norm of that width.

    Attention's branch launches the same kernels for its norm as an MLP's does.
    """
    x, step = _sample(kind, width, is_after)
    x = x.to(input_dtype)
    weights = [tensor.to(norm_dtype) for tensor in tensors_of(step, [])]

    def assembled(x: Tensor, weights: Sequence[Tensor]) -> Any:
        whole = with_tensors(step, iter(weights))
        if kind is Patches:
            return whole
        kept = torch.arange(2, device=x.device).to(normed_dtype(whole.norm, x, dtype))
        return whole._replace(drop=DropPath(kept, 1.5))

    kernel: Any = branch if kind is Branch else PatchKernel(rows.NormLayer)
    inputs = x.to(device)
    on_device = assembled(inputs, [w.to(device, copy=True).requires_grad_() for w in weights])
    with torch.no_grad():
        out, saved = kernel.forward(inputs, on_device, dtype, True)
        [grad] = _random(out.dtype, tuple(out.shape))
        grad_x, grads = kernel.backward(grad.to(device), inputs, on_device, dtype, saved, True)

    expected = _expected(
        lambda x, *weights: reference.compute(x, [assembled(x, weights)]), [x, *weights], grad
    )
    products = torch.float16 if dtype is torch.float32 and allows_tf32() else dtype
    coarsest = max((products, input_dtype, norm_dtype), key=lambda d: _TOLERANCE.get(d, 0))
    results = tensors_of(grads, [out, grad_x], step)
    _compare(f'the norm of width {width}', coarsest, results, expected)


def _sample(kind: type, width: int, is_after: bool) -> tuple[Tensor, Branch | Patches]:
    """A map, and a step without drop-path whose norm has that width."""
    inputs = _OTHER_WIDTH if kind is Patches and is_after else width
    shapes = [(width,), (width,), (_OTHER_WIDTH, width), (_OTHER_WIDTH,), (width, _OTHER_WIDTH)]
    x, gain, bias, w1, b1, w2, b2 = _random(
        torch.float32, (2, 1, _enough_tokens(width), inputs), *shapes, (width,)
    )
    norm = Norm(gain, bias, 1e-5, is_after)
    away, back = Linear(w1 / width**0.5, b1), Linear(w2 / _OTHER_WIDTH**0.5, b2)
    if kind is Branch:
        return x, Branch(norm, away, back, None, None)
    return x, Patches(norm, back if is_after else away, (1, 1))


@cache
def _gelu(device: torch.device, dtype: torch.dtype, width: int) -> None:
    x, grad = _random(dtype, (75, width), (75, width))  # five blocks of rows
    active, grad_x = _expected(F.gelu, [x], grad)
    x, grad = x.to(device), grad.to(device)
    sums = rows.Backward(x, width)
    _compare(
        'GELU', dtype, [sums.gelu(grad, x), grad, *sums.sums()], [active, grad_x, grad_x.sum(0)]
    )


@cache
def _bias_mlp(device: torch.device, units: int, heads: int) -> None:
    shapes = [(75, 2), (units, 2), (units,), (heads, units), (75, heads)]
    x, w1, b1, w2, grad = _random(torch.float32, *shapes)
    weights = [w1, b1, w2 / units**0.5]

    def step(w1: Tensor, b1: Tensor, w2: Tensor) -> BiasMlp:
        return BiasMlp(Linear(w1, b1), Linear(w2, None))

    inputs = x.to(device), step(*(w.to(device) for w in weights)), torch.float32
    table, saved = bias_mlp.forward(*inputs, True)
    grads = bias_mlp.backward(grad.to(device), *inputs, saved, False)[1]
    expected = _expected(lambda *own: reference.compute(x.double(), [step(*own)]), weights, grad)
    _compare('the bias MLP', torch.float32, tensors_of(grads, [table]), expected)


@cache
def _deformable_attention(
    device: torch.device, dtype: torch.dtype, width: int, sampling: Sampling
) -> None:
    levels, points, anchor_width, takes_logits, location_dtype, weight_dtype = sampling
    sizes = torch.tensor([(4, 8), (2, 4), (8, 2)], device='cpu').repeat(levels, 1)[:levels]
    areas, samples = sizes.prod(1), (2, 70, 2, levels, points)
    shapes = [(2, int(areas.sum()), 2, width), (*samples, 2), samples, (2, 70, levels, 4)]
    value, locations, weights, anchors, grad = _random(torch.float32, *shapes, (2, 70, 2 * width))
    # No sample lies on the line between two pixels, where the gradient jumps. Some leave the map.
    locations = ((locations * 8).round() * 2 + 1) / 16
    anchors = torch.cat([(anchors[..., :2] * 2).round() / 8 + 0.5, anchors[..., 2:].sign()], -1)
    anchors[..., 2:] *= points / 4
    if not anchor_width:
        locations = locations / 8 + 0.5
    inputs = [value.to(dtype), locations.to(location_dtype), weights.to(weight_dtype)]

    def step(locations: Tensor, weights: Tensor) -> DeformableAttention:
        own = anchors[..., :anchor_width].to(locations.device) if anchor_width else None
        own_sizes, starts = (x.to(locations.device) for x in (sizes, areas.cumsum(0) - areas))
        return DeformableAttention(locations, weights, own, own_sizes, starts, takes_logits)

    x, on_device = inputs[0].to(device), step(*(x.to(device) for x in inputs[1:]))
    grad = grad.to(dtype)
    out, saved = deformable_attention.forward(x, on_device, dtype, True)
    grad_x, grads = deformable_attention.backward(grad.to(device), x, on_device, dtype, saved, True)
    expected = _expected(lambda x, *rest: reference.compute(x, [step(*rest)]), inputs, grad)
    coarsest = max((dtype, location_dtype, weight_dtype), key=_TOLERANCE.__getitem__)
    _compare('deformable attention', coarsest, [out, grad_x, *grads[:2]], expected)


@cache
def _focal_loss(device: torch.device, dtype: torch.dtype, is_weighted: bool) -> None:
    logits, grad, weight = _random(dtype, (300, 7), (300, 7), (7,))
    logits, target = 4 * logits, torch.arange(300, device='cpu') % 8

    def step(x: Tensor) -> FocalLoss:
        return FocalLoss(target.to(x.device), weight.to(x) if is_weighted else None, 1.5, 0.25)

    x = logits.to(device)
    out = focal_loss.forward(x, step(x), dtype, True)[0]
    grad_x = focal_loss.backward(grad.to(device), x, step(x), dtype, (), True)[0]
    expected = _expected(lambda x: reference.compute(x, [step(x)]), [logits], grad)
    _compare('focal loss', dtype, [out, grad_x], expected)


def _enough_tokens(width: int) -> int:
    """The tokens in each of two images, so that each of two programs takes at least two blocks."""
    return 2 * rows.BLOCK // width + 3


def _random(dtype: torch.dtype, *shapes: tuple[int, ...]) -> list[Tensor]:
    own = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=own, device='cpu').to(dtype) for shape in shapes]


def _expected(function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor) -> list[Any]:
    """The output and every gradient, on the CPU in fp64."""
    leaves = [x.double().requires_grad_() for x in inputs]
    out = function(*leaves)
    return [out.detach(), *torch.autograd.grad(out, leaves, grad.double(), allow_unused=True)]


def _compare(
    what: str, dtype: torch.dtype, results: Sequence[Any], expected: list[Any], least: float = 1
) -> None:
    """Raise if an error is too large beside the largest expected value, or beside `least`."""
    for result, right in zip(results, expected):
        if right is not None:
            difference = (result.cpu().double().reshape(right.shape) - right).abs().max()
            error = float(difference / right.abs().max().clamp(min=least))
            if not error <= _TOLERANCE[dtype]:
                raise ArithmeticError(f'{what} in {dtype} is off the reference by {error:.2g}')
