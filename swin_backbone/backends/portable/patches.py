"""The kernel for the stem and the merges. It saves its input, and not a regrouped copy of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..casts import cast
from ..geometry import ceil_div, cut_patches
from ..interface import Saved
from ..steps import Norm, Patches, normed_dtype
from .layers import LinearLayer


class PatchKernel(NamedTuple):
    norm_layer: Callable[[Norm], Any]  # like `layers.NormLayer`

    def forward(
        self, x: Tensor, step: Patches, dtype: torch.dtype, saves: bool
    ) -> tuple[Tensor, Saved]:
        layer, rows, norm, y = LinearLayer(step.linear, dtype), _to_rows(x, step), step.norm, None
        if norm is None:
            out = layer(cast(rows, dtype))
        elif norm.is_after:
            y = layer(cast(rows, dtype))
            out = self.norm_layer(norm)(y, normed_dtype(norm, x, dtype))
        else:
            out = layer(self.norm_layer(norm)(rows, dtype))
        # Detached, or autograd would refuse to change this view in place.
        return out.view(_map_shape(x, step)).detach(), (layer.own_copy(), y)

    def backward(
        self,
        grad: Tensor,
        x: Tensor,
        step: Patches,
        dtype: torch.dtype,
        saved: Saved,
        to_input: bool,
    ) -> tuple[Tensor | None, Patches]:
        (weight, y), grad, rows = saved, grad.reshape(-1, grad.shape[3]), _to_rows(x, step)
        layer = LinearLayer(step.linear, dtype, weight)
        norm = step.norm and self.norm_layer(step.norm)
        if norm and y is None:
            layer.add_grads(grad, norm(rows, dtype))
            grad = norm.backward(layer.input_grad(grad))
        else:
            if norm:
                norm(y, grad.dtype)
                grad = cast(norm.backward(grad), dtype)
            layer.add_grads(grad, cast(rows, dtype))
            grad = layer.input_grad(grad) if to_input else grad
        grads = step._replace(norm=norm.gradients() if norm else None, linear=layer.gradients())
        return _from_rows(grad, x, step) if to_input else None, grads


def _map_shape(x: Tensor, step: Patches) -> tuple[int, int, int, int]:
    """The shape of the step's result."""
    rows, columns = ceil_div(x.shape[1], step.size[0]), ceil_div(x.shape[2], step.size[1])
    return x.shape[0], rows, columns, step.linear.weight.shape[0]


def _to_rows(x: Tensor, step: Patches) -> Tensor:
    """(B, H, W, C) -> (patches, dy x dx x C)."""
    patches = cut_patches(x, step.size, step.channels_last).contiguous()
    return patches.view(-1, step.size[0] * step.size[1] * x.shape[3])


def _from_rows(grad: Tensor, x: Tensor, step: Patches) -> Tensor:
    """Undo `_to_rows`, in the dtype of `x`."""
    (batch, rows, columns, _), (down, across) = _map_shape(x, step), step.size
    padded = x.new_empty((batch, rows * down, columns * across, x.shape[3]))
    patches = cut_patches(padded, step.size, step.channels_last)
    patches.copy_(grad.view(patches.shape))
    return padded[:, : x.shape[1], : x.shape[2]]
