"""The one place that chooses the device for a command."""

from __future__ import annotations

import torch

from ..errors import UsageError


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
