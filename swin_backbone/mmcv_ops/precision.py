"""The precision in which the ops compute."""

from __future__ import annotations

import torch
from torch import Tensor


def widened(x: Tensor) -> Tensor:
    """Return `x` in fp32, or in fp64 if it is that already.

    Sixteen bits hold neither a box's area nor a position between pixels, and torchvision's ops
    take no bf16.
    """
    return x.to(torch.promote_types(x.dtype, torch.float32))
