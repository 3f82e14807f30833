"""Matrix products on (tokens, C), by the library that suits the processor."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import processor
from ...torch_internals import onednn_linear

# F.linear uses MKL, which is the faster on Intel's processors but leaves AVX-512 idle on AMD's.
# The vendor decides, and not a timing, so that two runs round alike.
PREFERS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == 'AVX512'
    and processor.is_amd()
)
_ONEDNN_MIN_TOKENS = 128
_ONEDNN_MIN_PRODUCTS = 4_000_000  # below this, its set-up costs more than it gains


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    if _suits_onednn(x, len(weight)):
        return onednn_linear(_rounded(x), weight, bias, gelu)[: len(x)]
    y = F.linear(x, weight, bias)
    return torch.ops.aten.gelu_(y) if gelu else y


def weight_grad(grad: Tensor, x: Tensor) -> Tensor:
    """(tokens, out) and (tokens, in) -> (out, in)."""
    if not _suits_onednn(x, grad.shape[1]):
        return grad.t() @ x
    grad, x = _rounded(grad), _rounded(x)
    # oneDNN copies its first operand to transpose it, so that is the narrower one.
    if grad.shape[1] <= x.shape[1]:
        return onednn_linear(grad.t(), x.t(), None, False)
    return onednn_linear(x.t(), grad.t(), None, False).t()


def _suits_onednn(x: Tensor, outputs: int) -> bool:
    return (
        PREFERS_ONEDNN
        and x.is_cpu
        and x.dtype == torch.float32
        and len(x) >= _ONEDNN_MIN_TOKENS
        and x.numel() * outputs >= _ONEDNN_MIN_PRODUCTS
        and bool(torch.backends.mkldnn.enabled)
    )


def _rounded(x: Tensor) -> Tensor:
    """Pad to 128, 192, 256, 384... rows, since oneDNN keeps code for each shape that it sees."""
    unit = 1 << (len(x).bit_length() - 2)
    return F.pad(x, (0, 0, 0, -len(x) % unit)) if len(x) % unit else x
