"""The operators that add with atomics on a GPU, in a run that asks for deterministic algorithms.

mmcv's compiled operators do the same, and say nothing. Ours go on too, and say so once.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .. import log
from ..torch_internals import set_deterministic
from .steps import OPERATOR_NAMES


def report_atomics(kind: type, device: torch.device) -> bool:
    """Whether the user asks for determinism, which this operator lacks. If so, it is logged."""
    if device.type == 'cpu' or not torch.are_deterministic_algorithms_enabled():
        return False
    if os.environ.get('RANK', '0') == '0':
        log.once(
            logging.WARNING,
            f'{OPERATOR_NAMES[kind]} is not deterministic on a GPU: its backward pass adds in any '
            "order, as mmcv's does, so the last bits of its gradients vary",
        )
    return True


@contextmanager
def atomics_allowed(kind: type, device: torch.device) -> Iterator[None]:
    """Keep torchvision's version of the operator from raising an error in such a run."""
    if not report_atomics(kind, device):
        yield
        return
    warns_only = torch.is_deterministic_algorithms_warn_only_enabled()
    set_deterministic(True, warn_only=True)
    try:
        yield
    finally:
        set_deterministic(True, warn_only=warns_only)
