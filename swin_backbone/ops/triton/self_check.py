"""The kernels against the reference, on small inputs, before a model first relies on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import reference
from ..operands import Attention, StageShape
from .attention import attention_backward, attention_forward
from .rows import gelu_backward, norm, norm_backward

# Of the largest value. Wide enough for rounding; a wrong index is off by about 1.
_TOLERANCE = {torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def check(device: torch.device, dtype: torch.dtype, stages: Sequence[StageShape]) -> None:
    """Raise unless the kernels that these stages need compile and give the right numbers."""

    def check_all() -> None:
        for i, stage in enumerate(stages):
            _attention(device, dtype, stage.window, stage.width // stage.heads, stage.cosine)
            _gelu(device, dtype, 4 * stage.width)
            if not stage.cosine:  # V2's norms are torch's
                for width in (stage.width, 4 * stage.width)[: 1 if i == len(stages) - 1 else 2]:
                    # Under autocast, only the first stage's tokens are in fp32.
                    for token_dtype in {dtype, torch.float32 if i == 0 else dtype}:
                        _norm(device, dtype, token_dtype, width)

    # A new thread is free of the caller's autocast, inference mode and saved-tensor hooks.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(check_all).result()


@cache
def _attention(
    device: torch.device, dtype: torch.dtype, window: int, head: int, cosine: bool
) -> None:
    heads, size = 2, (1, window + 1, max(window - 2, 1))  # padded both ways, and masked
    qkv, grad, padding, table, temperature = _random(
        dtype,
        (*size, 3 * heads * head),
        (*size, heads * head),
        (3 * heads * head,),
        ((2 * window - 1) ** 2, heads),
        (heads,),
    )
    inputs = [qkv, padding, table] + ([temperature.abs() + 2] if cosine else [])

    def operands(padding: Tensor, table: Tensor, temperature: Tensor | None = None) -> Attention:
        return Attention(padding, table, temperature, head**-0.5, window, window // 2)

    expected = _expected(lambda x, *rest: reference.map_attention(x, operands(*rest)), inputs, grad)
    qkv, *rest = (x.to(device) for x in inputs)
    out, log_sums = attention_forward(qkv, operands(*rest))
    grads = attention_backward(grad.to(device), qkv, out, log_sums, operands(*rest))
    _compare(f'attention with window {window}', dtype, [out, *grads], expected)


@cache
def _norm(device: torch.device, dtype: torch.dtype, token_dtype: torch.dtype, width: int) -> None:
    x, grad, gain, shift = _random(dtype, (5, width), (5, width), (width,), (width,))
    expected = _expected(
        lambda x, *affine: F.layer_norm(x, [width], *affine), [x, gain, shift], grad
    )
    expected[1] += x  # x also serves as the residual's gradient
    x, grad, gain, shift = (t.to(device) for t in (x.to(token_dtype), grad, gain, shift))
    out, statistics = norm(x, gain, shift, 1e-5, dtype)
    grads = norm_backward(grad, x, gain, shift, 1e-5, statistics, x)
    _compare(f'the norm of width {width}', dtype, [out, *grads], expected)


@cache
def _gelu(device: torch.device, dtype: torch.dtype, width: int) -> None:
    x, grad = _random(dtype, (3, width), (3, width))
    expected = _expected(F.gelu, [x], grad)
    _compare('GELU', dtype, gelu_backward(x.to(device), grad.to(device)), expected)


def _random(dtype: torch.dtype, *shapes: tuple[int, ...]) -> list[Tensor]:
    own = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=own, device='cpu').to(dtype) for shape in shapes]


def _expected(function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor) -> list[Tensor]:
    """The output and every gradient, on the CPU in fp64."""
    leaves = [x.double().requires_grad_() for x in inputs]
    out = function(*leaves)
    return [out.detach(), *torch.autograd.grad(out, leaves, grad.double())]


def _compare(what: str, dtype: torch.dtype, results: Sequence[Any], expected: list[Tensor]) -> None:
    for result, right in zip(results, expected):
        error = float((result.cpu().double() - right).abs().max() / right.abs().max().clamp(min=1))
        if not error <= _TOLERANCE[dtype]:
            raise ArithmeticError(f'{what} in {dtype} is off the reference by {error:.2g}')
