"""What all patterns share: the graph that they change, and how a step takes a node's place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import repeat
from math import prod
from typing import Any

from ...backends.steps import tensors_of, with_tensors
from ...fusion import NotFusable
from ...torch_internals import tree_leaves
from ..tracing import Node, Trace
from ..tracing.arithmetic import cast
from ..tracing.graph import EFFECTS, VIEWS, ancestors, derived
from ..tracing.movement import reshape
from .views import Irregular, source_of


class Mismatch(NotFusable):
    """A pattern is not there. The text says what stands in its way."""


def unexpected(node: Node, part: str) -> Mismatch:
    """The error for a node that has no place in a pattern."""
    if node.op == 'call':
        return Mismatch(node.origin)
    return Mismatch(f'{part} has {node.origin or "an unusual constant"}')


def expect(node: Node, op: str, part: str) -> Node:
    """The source of `node`, if that is an `op`. Raises Mismatch."""
    source = source_of(node)
    if source.op != op:
        raise unexpected(source, part)
    return source


class Rewriter:
    """Changes the graph of a trace in place."""

    def __init__(self, trace: Trace) -> None:
        self.guards = trace.guards
        self.nodes = list(trace.nodes)
        self.outputs = [leaf for leaf in tree_leaves(trace.result) if isinstance(leaf, Node)]
        self._live: set[Node] | None = None

    def live(self) -> set[Node]:
        """The nodes that the results or the effects need."""
        if self._live is None:
            effects = [node for node in self.nodes if node.op in EFFECTS]
            self._live = set(ancestors([*self.outputs, *effects]))
        return self._live

    def forget_liveness(self) -> None:
        self._live = None

    def uses(self, node: Node) -> int:
        """How many nodes and results take `node` itself."""
        users = Counter(source for user in self.live() for source in set(user.inputs()))
        return users[node] + self.outputs.count(node)

    def each(self, ops: Iterable[str], rewrite: Callable[[Rewriter, Node], None]) -> list[Mismatch]:
        """Try a pattern on each node of these ops. Returns why it was not at some of them."""
        mismatches = []
        for node in self.nodes:
            if node.op in ops and node in self.live():
                try:
                    rewrite(self, node)
                except Mismatch as mismatch:
                    mismatches.append(mismatch.with_traceback(None))
                except Irregular:
                    mismatches.append(Mismatch(f'its views near {node.origin} are unusual'))
        return mismatches

    def remaining(self, *ops: str) -> list[Node]:
        return [node for node in self.nodes if node.op in ops and node in self.live()]

    def steps(self) -> list[Any]:
        """The steps that the graph now has."""
        return [step for node in self.live() if node.op == 'steps' for step in node.args[0]]

    def replace(self, root: Node, new: Node) -> None:
        """Make `root` take the values of `new`, in row-major order.

        Raises Mismatch if a node that `new` skips can be seen from outside: its gradient would
        then lack the share that goes through `root`.
        """
        kept = set(ancestors([new]))
        skipped = set(ancestors(root.inputs(), stop=kept))
        calls = [node.args[1] for node in self.nodes if node.op == 'call']
        for seen in (*self.outputs, *calls):
            while seen.op in VIEWS and seen is not root and seen not in skipped:
                seen = seen.args[0]
            if seen in skipped and seen.inputs():
                what = 'attention maps' if seen.op in ('softmax', 'cast') else 'inner results'
                raise Mismatch(f'it hands out its {what}, from {seen.origin}')
        assert prod(new.shape) == prod(root.shape)
        root.op, root.args = 'reshape', (cast(new, root.dtype), root.shape)
        self.forget_liveness()


def step_node(x: Node, step: Any, like: Node, shape: Iterable[int] | None = None) -> Node:
    """A node of `like`'s dtype that applies a step, which holds nodes in place of tensors."""
    tensors, template = tensors_of(step, []), with_tensors(step, repeat(...))
    return derived('steps', (template,), x, *tensors, shape=shape or x.shape, dtype=like.dtype)


def shaped(node: Node, shape: Iterable[int]) -> Node:
    """The values of `node` in another shape, by the shortest way."""
    shape, source = tuple(shape), source_of(node, through_casts=False)
    return source if source.shape == shape else reshape(source, shape)
