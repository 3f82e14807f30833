"""What to do when a module is called: run a program with our steps, or the module's own code.

A plan holds for as long as its guards do. All the modules of a class share their plans.
"""

from __future__ import annotations

import threading
from collections import Counter, OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..backends import Branch, FeedForward, selection
from ..backends.interface import Case
from ..fusion import NotFusable
from ..torch_internals import compute_dtype
from .patterns import Rewriter, roles
from .program import Program
from .tracing import Trace
from .tracing.guards import FrozenGuards

MOST_CALLS = 4096  # kinds of call that are remembered for a class, by module and size
MOST_ALIKE = 32  # plans for one size
MOST_MISSES = 16  # in a row, for a module at one size. Tracing every call would be slow


class Plan(NamedTuple):
    guards: FrozenGuards
    program: Program | None = None  # None if the module's own code must run
    cause: NotFusable | None = None  # why it must, or why only a part is fused
    is_checkpointed: bool = False
    calls_layers: bool = False  # that are hooked or wrapped
    operations: tuple[str, ...] = ()  # of the module's own code
    stores: tuple[tuple[tuple[int, str], Any], ...] = ()  # as in `Trace`

    def is_only_branches(self) -> bool:
        """Whether all that takes memory is one node of branches, which can recompute itself."""
        assert self.program is not None
        steps = [each.args[0] for each in self.program.instructions if each.op == 'steps']
        return not self.calls_layers and [[*map(type, x)] for x in steps] == [[Branch, Branch]]


def make(
    host: type, role: str, backend: str, call: tuple[Any, ...]
) -> tuple[Plan, list[Any], Program | None]:
    """Trace a call, which is (module, args, kwargs), and find our steps in it.

    Returns the plan, the values of its guards, and the program of the module's own operations.
    """
    trace = Trace.of(host, *call)
    program = own = None
    cause, operations = trace.refusal, tuple(node.op for node in trace.nodes)
    if cause is None:
        own = Program(list(trace.nodes), trace.result)
        rewriter = Rewriter(trace)
        try:
            partly = roles.fuse(
                role, rewriter, _has_dense_kernels(backend, first_tensor(*call[1:]))
            )
            cause = None if partly is None else NotFusable(partly)
            program = Program(rewriter.nodes, trace.result)
        except NotFusable as mismatch:
            cause = mismatch
    if cause is not None:
        cause = type(cause)(*cause.args)  # without the traceback, which holds the call's tensors
    plan = Plan(trace.guards.frozen(), program, cause, trace.is_checkpointed, 'call' in operations)
    plan = plan._replace(operations=operations, stores=tuple(trace.stores.items()))
    values = list(trace.guards.values)
    trace.close()
    return plan, values, own


def first_tensor(args: Any, kwargs: dict[str, Any]) -> Any:
    """The first argument that is a tensor, or else the first of all, such as a tracer's proxy."""
    values = [*args, *kwargs.values()]
    return next((x for x in values if isinstance(x, Tensor)), values[0] if values else None)


def _has_dense_kernels(backend: str, x: Tensor) -> bool:
    case = Case(FeedForward, x.device, compute_dtype(x), x.dtype, x.shape[-1], x.shape[-1])
    return selection.would_take(backend, case) == 'native'


class Plans:
    """The plans for one class, the least recently used first."""

    def __init__(self) -> None:
        self._by_size: OrderedDict[Hashable, list[Plan]] = OrderedDict()
        self._last: dict[Hashable, Plan] = {}  # by module and size
        self._misses: Counter[Hashable] = Counter()  # likewise
        self._lock = threading.Lock()  # DataParallel's threads share a class

    def find(self, call: tuple[Any, ...], size: Hashable) -> tuple[Plan, list[Any]] | None:
        """A plan that holds for this call, and the values of its guards."""
        key = id(call[0]), size
        last = self._last.get(key)
        values = None if last is None else last.guards.check(call)
        if last is not None and values is not None:
            self._misses.pop(key, None)
            return last, values
        for plan in tuple(self._by_size.get(size, ())):
            values = None if plan is last else plan.guards.check(call)
            if values is not None:
                self._remember(key, plan)
                return plan, values
        self._misses[key] += 1
        return None

    def keeps_changing(self, module: nn.Module, size: Hashable) -> bool:
        """Whether the last calls each needed a new plan. It is tried again now and then."""
        misses = self._misses[id(module), size]
        return misses > MOST_MISSES and misses % MOST_MISSES != 0

    def add(self, module: nn.Module, size: Hashable, plan: Plan) -> None:
        with self._lock:
            self._by_size[size] = [plan, *self._by_size.pop(size, [])][:MOST_ALIKE]
            while sum(map(len, self._by_size.values())) > MOST_CALLS:
                self._by_size.popitem(last=False)
        self._remember((id(module), size), plan)

    def _remember(self, key: Hashable, plan: Plan) -> None:
        if len(self._last) >= MOST_CALLS:
            self._last.clear()
            self._misses.clear()
        self._last[key] = plan


def size_of(x: Tensor) -> Hashable:
    """What most often tells two calls of a module apart."""
    return x.shape, x.dtype, x.device, torch.is_grad_enabled()
