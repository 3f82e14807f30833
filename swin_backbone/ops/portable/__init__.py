"""The tuned path in PyTorch operations, for any device."""

from . import chunked
from .attention import attend_chunk, attention_backward, attention_forward
from .rows import gelu_backward, linear, norm, norm_backward, recomputes_hidden, weight_grad

__all__ = [
    'attend_chunk',
    'attention_backward',
    'attention_forward',
    'chunked',
    'gelu_backward',
    'linear',
    'norm',
    'norm_backward',
    'recomputes_hidden',
    'weight_grad',
]
