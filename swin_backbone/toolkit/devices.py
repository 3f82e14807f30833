"""Choosing the device for a command, and knowing its limits."""

from __future__ import annotations

import torch

from .. import processor
from ..errors import UsageError

_BF16_INSTRUCTIONS = ('avx512_bf16', 'amx_bf16', 'bf16')  # the last is Arm's
# In the errors of torch's allocators, cuDNN, cuBLAS, C++ and OpenCV.
_OUT_OF_MEMORY = (
    *('out of memory', "can't allocate memory", 'not enough memory', '_ALLOC_FAILED'),
    *('std::bad_alloc', 'Insufficient memory'),
)


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Return the device that `name` stands for. The default is CUDA if it starts, or else the CPU.

    Raises:
        UsageError: if no tensor can be made on it.
    """
    try:
        device = torch.device(name or ('cuda' if torch.cuda.is_available() else 'cpu'))
        if device.type == 'cuda' and device.index is None and torch.cuda.is_available():
            return device  # a tensor would take memory on GPU 0, in every rank
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f'--device {name} cannot be used: {str(error).splitlines()[0]}') from error
    return device


def has_bf16(device: torch.device) -> bool:
    """Return whether the device has instructions for bf16. torch also emulates them, slowly."""
    if device.type == 'cuda':
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != 'cpu':
        return False
    features = processor.features()
    if not features and hasattr(torch.cpu, 'get_capabilities'):
        features = {name for name, value in torch.cpu.get_capabilities().items() if value is True}
    return not features.isdisjoint(_BF16_INSTRUCTIONS)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an allocation has failed. Most libraries have no type of error for that."""
    return isinstance(error, MemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY)
