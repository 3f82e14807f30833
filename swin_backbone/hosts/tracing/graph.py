"""One tensor operation of a traced call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

# They draw random numbers or run other code, so they run once each and in their order.
EFFECTS = ('rand', 'bernoulli', 'dropout', 'call', 'in_place')
# Their result has the values of their first argument, moved about, and may share its memory.
VIEWS = ('reshape', 'permute', 'expand', 'select', 'slice', 'contiguous')


@dataclass(eq=False, repr=False)
class Node:
    """`op` is a key of `operations.FUNCTIONS`, or one of these:

    - 'input': the argument is its place among the guards' values.
    - 'constant': the argument is the tensor.
    - 'steps': the arguments are the steps of a back end, their input, and their tensors.
    """

    op: str
    args: tuple[Any, ...]  # nodes and plain values, never nested
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool = False
    origin: str = ''  # in the user's words: what was called, and where

    def inputs(self) -> list[Node]:
        return [argument for argument in self.args if isinstance(argument, Node)]


def derived(op: str, *args: Any, shape: Iterable[int], dtype: torch.dtype | None = None) -> Node:
    """A node on the device of its first input, and by default in that one's dtype."""
    inputs = [argument for argument in args if isinstance(argument, Node)]
    first = next((node for node in inputs if node.shape), inputs[0])  # a number may be elsewhere
    requires_grad = any(node.requires_grad for node in inputs)
    return Node(op, args, tuple(shape), dtype or inputs[0].dtype, first.device, requires_grad)


def constant(value: torch.Tensor) -> Node:
    return Node('constant', (value,), tuple(value.shape), value.dtype, value.device)


def ancestors(nodes: Iterable[Node], stop: Iterable[Node] = ()) -> Iterator[Node]:
    """The nodes and all that they are computed from, without those at `stop` and beyond."""
    seen, waiting = set(stop), list(nodes)
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            yield node
            waiting += node.inputs()
