"""A graph as a list of calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from ..backends.steps import OPERATOR_NAMES, with_tensors
from ..fusion import Engine
from ..torch_internals import tree_leaves
from .tracing import Node
from .tracing.graph import EFFECTS, ancestors
from .tracing.operations import FUNCTIONS


class Instruction(NamedTuple):
    op: str
    args: list[Any]  # with None where a tensor goes
    tensors: list[tuple[int, int]]  # for each of those: its place in `args`, and its register
    result: int  # a register
    last_uses: list[int]  # the registers that are free afterwards


class _Register(NamedTuple):
    number: int


class Program:
    """Computes what `result` holds, with every effect of `nodes` once and in its order."""

    def __init__(self, nodes: Sequence[Node], result: Any) -> None:
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Node)]
        live = set(ancestors([*outputs, *(node for node in nodes if node.op in EFFECTS)]))
        registers: dict[Node, int] = {}
        for node in (*nodes, *outputs):
            if node in live:
                _number(node, registers)
        self.inputs = [(i, n.args[0]) for n, i in registers.items() if n.op == 'input']
        self.constants = [n.args[0] if n.op == 'constant' else None for n in registers]
        self.result = _mapped(result, Node, lambda node: _Register(registers[node]))
        self.instructions: list[Instruction] = []
        needed = set(outputs)
        for node in reversed(registers):
            if node.op not in ('input', 'constant'):
                args = [None if isinstance(x, Node) else x for x in node.args]
                tensors = [
                    (i, registers[x]) for i, x in enumerate(node.args) if isinstance(x, Node)
                ]
                last = [registers[x] for x in set(node.inputs()) - needed]
                needed.update(node.inputs())
                self.instructions.insert(
                    0, Instruction(node.op, args, tensors, registers[node], last)
                )

    def run(self, values: Sequence[Any], functions: dict[str, Callable[..., Any]]) -> Any:
        """`values` are the guards', and `functions` compute each op."""
        registers = self.constants.copy()
        for register, place in self.inputs:
            registers[register] = values[place]
        for op, args, tensors, result, last_uses in self.instructions:
            args = args.copy()
            for place, register in tensors:
                args[place] = registers[register]
            for register in last_uses:
                registers[register] = None
            registers[result] = functions[op](*args)
        return _mapped(self.result, _Register, lambda register: registers[register.number])


def functions_on(engine: Engine, recompute: bool = False) -> dict[str, Callable[..., Any]]:
    """The functions for `Program.run`, with steps that run on `engine`."""
    return dict(FUNCTIONS, steps=partial(_run_steps, engine, recompute))


def _run_steps(engine: Engine, recompute: bool, templates: Any, x: Tensor, *tensors: Tensor) -> Any:
    given: Iterator[Tensor] = iter(tensors)
    steps = [with_tensors(template, given) for template in templates]
    if type(steps[0]) in OPERATOR_NAMES:
        return engine.run_operator(x, steps[0])
    return engine.run(x, *steps, recompute=recompute)


def _number(node: Node, registers: dict[Node, int]) -> None:
    """Give the node a register, after those that it needs."""
    if node not in registers:
        for source in node.inputs():
            _number(source, registers)
        registers[node] = len(registers)


def _mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if type(value) is kind:
        return change(value)
    if type(value) in (tuple, list):
        return type(value)([_mapped(item, kind, change) for item in value])
    return value
