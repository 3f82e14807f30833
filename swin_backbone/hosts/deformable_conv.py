"""Giving a module's own code a faster `deform_conv2d`. Nothing of that code needs to be known."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..backends import DeformableConv
from ..fusion import Engine


class FasterDeformableConv(TorchFunctionMode):
    """While it is entered, in this thread, torchvision's operator runs on `engine`."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.engine = engine

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not getattr(torch.ops.torchvision, 'deform_conv2d', None) or kwargs:
            return func(*args, **(kwargs or {}))
        x, weight, offsets, mask, bias, *numbers, _, _, has_mask = args
        geometry = [tuple(numbers[i : i + 2]) for i in (0, 2, 4)]
        step = DeformableConv(offsets, mask if has_mask else None, weight, bias, *geometry)
        return self.engine.run_operator(x, step)
