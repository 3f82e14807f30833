"""Single layers in a graph, as the values that steps hold."""

from __future__ import annotations

from math import prod
from typing import Any

from ...backends import Linear, Norm
from ..tracing import Node
from ..tracing.arithmetic import binary
from .rewriting import Mismatch, expect
from .views import source_of


def linear_at(node: Node, part: str) -> tuple[Node, Any]:
    """The input and the weights of the linear layer that gives `node`. Raises Mismatch."""
    source = source_of(node)
    if source.op == 'add' and all(isinstance(x, Node) for x in source.args):
        layer, extra = source_of(source.args[0]), source.args[1]  # a bias that is added apart
        if layer.op == 'linear' and extra.shape == layer.shape[-1:] == source.shape[-1:]:
            x, weight, bias = layer.args
            total: Any = extra if bias is None else binary('add', bias, extra)
            return x, Linear(weight, total)
    x, weight, bias = expect(source, 'linear', part).args
    return x, Linear(weight, bias)


def norm_at(node: Node, is_after: bool, part: str) -> tuple[Node, Any]:
    """The input and the weights of the layer norm that gives `node`. Raises Mismatch."""
    source = expect(node, 'layer_norm', part)
    x, _, weight, bias, eps = source.args
    if weight is None or bias is None:
        raise Mismatch(f'its {source.origin} lacks a weight or a bias')
    return x, Norm(weight, bias, eps, is_after)


def require_width(width: int, *weights: Node) -> None:
    """Check that each of these layers takes tokens of that width: a reshape may lie between."""
    if any(weight.shape[-1] != width for weight in weights):
        raise Mismatch('its layers take tokens of different widths')


def tokens_in(node: Node) -> int:
    return prod(node.shape[:-1])
