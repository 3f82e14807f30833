"""Norm, linear layer and GELU on (tokens, C), forward and backward, outside autograd."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

# F.linear uses MKL, which leaves AVX-512 idle on AMD processors. oneDNN uses it everywhere, but is
# the slower of the two with AVX2 alone.
_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == 'AVX512'
)
_ONEDNN_MIN_PRODUCTS = 4_000_000  # below this, its set-up costs more than it gains


def recomputes_hidden(width: int, dtype: torch.dtype) -> bool:
    """The narrow stages hold most of the memory, and their first MLP layer is cheap to repeat."""
    return width <= 256


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    if _suits_onednn(x, len(weight)):
        after, algorithm = ('gelu', 'none') if gelu else ('none', '')
        return torch.ops.mkldnn._linear_pointwise(x, weight, _packed(bias), after, [], algorithm)
    y = F.linear(x, weight, bias)
    return torch.ops.aten.gelu_(y) if gelu else y


def weight_grad(grad: Tensor, x: Tensor) -> Tensor:
    """(tokens, out) and (tokens, in) -> (out, in)."""
    if not _suits_onednn(x, grad.shape[1]):
        return grad.t() @ x
    # oneDNN copies its first operand to transpose it, so that is the narrower one.
    if grad.shape[1] <= x.shape[1]:
        return linear(grad.t(), x.t(), None)
    return linear(x.t(), grad.t(), None).t()


def gelu_backward(hidden: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """gelu(hidden), and the gradient of `hidden`, written over `grad`."""
    torch.ops.aten.gelu_backward.grad_input(grad, hidden, grad_input=grad)
    return F.gelu(hidden), grad


def norm(
    x: Tensor, gain: Tensor, shift: Tensor, eps: float, dtype: torch.dtype
) -> tuple[Tensor, list[Tensor]]:
    """The layer norm in `dtype`, and the statistics that `norm_backward` needs."""
    y, *statistics = torch.native_layer_norm(x.to(gain.dtype), gain.shape, gain, shift, eps)
    return y.to(dtype), statistics


def norm_backward(
    grad: Tensor,
    x: Tensor,
    gain: Tensor,
    shift: Tensor,
    eps: float,
    statistics: list[Tensor],
    grad_skip: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x (with `grad_skip` added), gain and shift."""
    grad_x, grad_gain, grad_shift = torch.ops.aten.native_layer_norm_backward(
        grad.to(gain.dtype), x.to(gain.dtype), gain.shape, *statistics, gain, shift, [True] * 3
    )
    return grad_x if grad_skip is None else grad_x.add_(grad_skip), grad_gain, grad_shift


def _suits_onednn(x: Tensor, outputs: int) -> bool:
    return (
        _HAS_ONEDNN
        and x.is_cpu
        and x.dtype == torch.float32
        and x.numel() * outputs >= _ONEDNN_MIN_PRODUCTS
        and bool(torch.backends.mkldnn.enabled)
    )


def _packed(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias.contiguous()  # oneDNN ignores a bias's stride
