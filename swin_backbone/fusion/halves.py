"""Half a block: a norm, attention or an MLP, and drop-path, on a residual connection."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..backends import Branch, DropPath, Norm, reference
from ..backends.steps import normed_dtype
from ..torch_internals import compute_dtype
from .layers import AttentionLayers, MlpLayers, RunStep

Function = Callable[[Tensor], Tensor]


class Drop(NamedTuple):
    """Drop-path, as a draw for a step and as a function. Both use the same random numbers."""

    draw: Callable[[Tensor, torch.dtype], DropPath | None]  # for a map, and the branch's dtype
    call: Function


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
    """The parts of half a block, wherever its model keeps them."""

    norm: Norm
    layers: AttentionLayers | MlpLayers
    drop: Drop | None

    def read(self, x: Tensor) -> Branch:
        """Assemble the step for the map `x`. Raises NotFusable before drop-path is drawn."""
        weights = self.layers.read(x)
        if self.drop is None:
            return Branch(self.norm, *weights, None)
        dtype = normed_dtype(self.norm, x, compute_dtype(x))
        return Branch(self.norm, *weights, self.drop.draw(x, dtype))

    def as_residual(self, run: RunStep) -> Residual:
        """For a block whose own modules cannot be called a half at a time, as a host's cannot."""
        return Residual(
            norm=lambda x: reference.layer_norm(x, self.norm),
            layers=lambda x: self.layers.call(x, run),
            drop_path=None if self.drop is None else self.drop.call,
            post_norm=self.norm.is_after,
            read=self.read,
        )
