"""The GPU path. Imported on first use, since Triton may be missing or too old."""

from ..portable import linear, weight_grad  # cuBLAS does these best
from .attention import attention_backward, attention_forward
from .rows import gelu_backward, norm, norm_backward, recomputes_hidden
from .self_check import check

__all__ = [
    'attention_backward',
    'attention_forward',
    'check',
    'gelu_backward',
    'linear',
    'norm',
    'norm_backward',
    'recomputes_hidden',
    'weight_grad',
]
