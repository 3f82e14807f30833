"""Half a block: a norm, attention or an MLP, and drop-path, on a residual connection."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Optional

import torch
from torch import Tensor

from ..backends import Branch, DropPath, Norm, reference
from ..backends.steps import normed_dtype
from ..torch_internals import compute_dtype
from .layers import AttentionLayers, MlpLayers

Function = Callable[[Tensor], Tensor]
Draw = Callable[[Tensor, torch.dtype], Optional[DropPath]]  # for a map, and the branch's dtype


class Residual(NamedTuple):
    """`x + drop_path(layers(norm(x)))`, or with `post_norm`, `x + drop_path(norm(layers(x)))`."""

    norm: Function
    layers: Function
    drop_path: Function | None
    post_norm: bool
    read: Callable[[Tensor], Branch]  # the same as one step; raises NotFusable

    def call(self, x: Tensor) -> Tensor:
        """Compute it unfused, by calling each function."""
        return reference.residual(x, self.norm, self.layers, self.drop_path, self.post_norm)


class Half(NamedTuple):
    """The parts of half a block."""

    norm: Norm
    layers: AttentionLayers | MlpLayers
    draw: Draw | None  # None without drop-path

    def read(self, x: Tensor) -> Branch:
        """Assemble the step for the map `x`. Raises NotFusable before drop-path is drawn."""
        weights = self.layers.read(x)
        if self.draw is None:
            return Branch(self.norm, *weights, None)
        dtype = normed_dtype(self.norm, x, compute_dtype(x))
        return Branch(self.norm, *weights, self.draw(x, dtype))
