"""A linear layer and a norm on (tokens, C), outside autograd. They sum gradients over calls."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..casts import cast
from ..steps import Linear, Norm
from .products import linear, weight_grad


class LinearLayer:
    def __init__(self, layer: Linear, dtype: torch.dtype, weight: Tensor | None = None) -> None:
        """`weight` is the layer's in `dtype`, if the forward pass has made that already."""
        self.layer, self.dtype = layer, dtype
        self.weight = cast(layer.weight, dtype) if weight is None else weight
        self._bias: Tensor | None = None
        self.grads: list[Any] = [None, None]

    @property
    def bias(self) -> Tensor | None:
        if self._bias is None and self.layer.bias is not None:
            self._bias = cast(self.layer.bias, self.dtype)
        return self._bias

    def own_copy(self) -> Tensor | None:
        """The copy of the weight in `dtype`, to save for backward. None if it needed no copy."""
        return None if self.weight is self.layer.weight else self.weight

    def __call__(self, x: Tensor, gelu: bool = False) -> Tensor:
        return linear(x, self.weight, self.bias, gelu)

    def input_grad(self, grad: Tensor) -> Tensor:
        return linear(grad, self.weight.t())

    def add_grads(self, grad: Tensor, x: Tensor | None) -> None:
        weight, bias = self.layer
        exact = torch.promote_types(weight.dtype, torch.float32)
        if weight.requires_grad and x is not None:
            self.grads[0] = _added(self.grads[0], weight_grad(grad, x), exact)
        if bias is not None and bias.requires_grad:
            self.grads[1] = _added(self.grads[1], grad.sum(0, dtype=exact), exact)

    def gradients(self) -> Linear:
        return Linear(*self.grads)


class NormLayer:
    def __init__(self, norm: Norm) -> None:
        self.norm = norm
        self.grads: list[Any] = [None, None]

    def __call__(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Normalise `x`, and keep it for the next `backward`."""
        weight, bias, eps, _ = self.norm
        self._x = cast(x, weight.dtype)
        y, *self._statistics = torch.native_layer_norm(self._x, x.shape[1:], weight, bias, eps)
        return cast(y, dtype)

    def backward(self, grad: Tensor) -> Tensor:
        weight, bias = self.norm[:2]
        grad_x, *terms = torch.ops.aten.native_layer_norm_backward(
            cast(grad, weight.dtype),
            self._x,
            weight.shape,
            *self._statistics,
            weight,
            bias,
            [True] * 3,
        )
        exact = torch.promote_types(weight.dtype, torch.float32)
        self.grads = [_added(total, term, exact) for total, term in zip(self.grads, terms)]
        return grad_x

    def gradients(self) -> Norm:
        return self.norm._replace(weight=self.grads[0], bias=self.grads[1])


def _added(total: Tensor | None, term: Tensor, dtype: torch.dtype) -> Tensor:
    return cast(term, dtype) if total is None else total.add_(term)
