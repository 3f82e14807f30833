"""What every launch shares."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor


def launch(kernel: Any, programs: int, first: Tensor, *args: Any, **constants: Any) -> None:
    """Run on the device of `first`. Grids have one axis, the only one that may pass 65,535."""
    with torch.cuda.device_of(first):
        kernel[(programs,)](first, *args, **constants)


@cache
def processors(device: torch.device) -> int:
    if device.type != 'cuda':  # the interpreter
        return 1
    return torch.cuda.get_device_properties(device).multi_processor_count


def small_operand(x: Tensor) -> Tensor:
    """A bias, gain or table in fp32, as it usually is already: one compiled variant serves all."""
    return x.float().contiguous()
