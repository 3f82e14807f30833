"""Handing a result to a caller that has made a tensor for it."""

from __future__ import annotations

from torch import Tensor

from ..backends import needs_modules


def fill(buffer: Tensor, result: Tensor) -> None:
    """Give `buffer` the values of `result`, by taking over its memory where that can be done."""
    if buffer.shape != result.shape:
        raise ValueError(f'a result of {tuple(result.shape)} does not fit {tuple(buffer.shape)}')
    is_whole = buffer.is_contiguous() and result.is_contiguous() and buffer._base is None
    if is_whole and buffer.dtype is result.dtype and not needs_modules('auto', buffer):
        buffer.set_(result.detach())  # type: ignore[call-overload]
    else:
        buffer.copy_(result)
