"""Whether a mask or an index has its standard values. Our kernels work those out, and read neither.

A write through `.data` leaves no trace on a tensor, so its values are compared at every call.
"""

from __future__ import annotations

from functools import lru_cache

import torch
from torch import Tensor

from ...backends import Windows, geometry
from ...backends.geometry import Sides


def is_standard_index(index: Tensor, size: Sides) -> bool:
    """Whether `index` is the `relative_position_index` of a window of that size."""
    return _equal(index, _index(size, index.device, index.dtype))


def masked_value(mask: Tensor, windows: Windows) -> float | None:
    """What `mask` adds across the seams of the shift. None unless that is all that it does.

    `windows.masked` is tried first, which saves a GPU one wait.
    """
    if _equal(mask, _mask(windows, mask.device, mask.dtype)):
        return windows.masked
    value = least(mask)
    if not value <= 0 or value == windows.masked:
        return None
    is_standard = _equal(mask, _mask(windows._replace(masked=value), mask.device, mask.dtype))
    return value if is_standard else None


def least(mask: Tensor) -> float:
    return float(mask.min())


def _equal(found: Tensor, standard: Tensor) -> bool:
    if found.is_cuda and torch.cuda.is_current_stream_capturing():  # where nothing may be read
        return True
    found = found.reshape(-1)
    if found.is_cpu and found.dtype is torch.float32 and not found.storage_offset():
        # torch compares one element at a time, so four go as one.
        whole = len(found) // 4 * 4
        fours = [x[:whole].view(torch.complex128) for x in (found, standard)]
        if len(found) > 4096 and found.stride() == (1,) and torch.equal(*fours):
            found, standard = found[whole:], standard[whole:]
    return torch.equal(found, standard)


@lru_cache(maxsize=32)
def _index(size: Sides, device: torch.device, dtype: torch.dtype) -> Tensor:
    return geometry.relative_index(size, device).flatten().to(dtype)


@lru_cache(maxsize=8)  # for four stages, at two sizes
def _mask(windows: Windows, device: torch.device, dtype: torch.dtype) -> Tensor:
    return geometry.mask(geometry.regions(windows, device), windows.masked, dtype).flatten()
