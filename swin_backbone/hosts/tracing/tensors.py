"""Proxies for tensors. An operation on them adds nodes to the graph, and computes nothing.

The exception is a constant, such as a mask that the code builds from sizes alone. It is computed.
So is whatever is asked of a few integers, such as the sizes of levels: their values become guards.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ...torch_internals import is_torchs_own
from . import arithmetic, movement
from .graph import VIEWS, Node, constant, derived
from .guards import MISSING, Guards
from .operations import FACTORIES, FOR_CONSTANTS, IN_PLACE, RULES
from .proxy import Handler, TraceError, handler_of

if TYPE_CHECKING:
    from .trace import Trace

_FEW_INTEGERS = 32
_PROPERTIES: dict[str, Callable[[Node], Any]] = dict(
    shape=lambda x: torch.Size(x.shape),
    dtype=lambda x: x.dtype,
    device=lambda x: x.device,
    ndim=lambda x: len(x.shape),
    is_cuda=lambda x: x.device.type == 'cuda',
    is_cpu=lambda x: x.device.type == 'cpu',
    is_mlu=lambda x: x.device.type == 'mlu',
    is_nested=lambda x: False,
)
_QUESTIONS: dict[str, Callable[..., Any]] = dict(
    size=lambda x, dim=None: torch.Size(x.shape) if dim is None else x.shape[dim],
    dim=lambda x: len(x.shape),
    numel=lambda x: prod(x.shape),
    is_floating_point=lambda x: x.dtype.is_floating_point,
    __len__=lambda x: x.shape[0],
)
_READS_VALUES = ('__bool__', '__float__', '__int__', '__index__', 'item', 'tolist')


@dataclass
class Memory:
    """What the tensors that may share memory have in common."""

    owner: str | None = None  # who else can see it
    writes: int = 0


class TensorHandler(Handler):
    def __init__(self, trace: Trace, name: str, node: Node, memory: Memory, real: Any = None):
        super().__init__(trace, name)
        self._node, self.memory, self.writes = node, memory, memory.writes
        self.real = real  # an input's own tensor
        self.parent: TensorHandler | None = None  # of which this is one slice

    @property
    def node(self) -> Node:
        if self.writes != self.memory.writes:
            self.trace.refuse('reads a tensor that it has changed through another view')
        return self._node

    def kind(self) -> type:
        return Tensor if self.real is None else type(self.real)

    def attribute(self, name: str) -> Any:
        self._check_unpatched(name)
        if name in _PROPERTIES:
            return _PROPERTIES[name](self._node)
        if name == 'requires_grad':
            return self.trace.requires_grad(self._node)
        if name in ('T', 'mT') and len(self._node.shape) == 2:
            return self.special('t')
        if not callable(getattr(Tensor, name, None)):
            self.trace.refuse(f'reads the {name} of {self.name}')
        return partial(self.special, name)

    def special(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        self._check_unpatched(method)
        if method == '__hash__':
            return id(self)
        if method == '__iter__':
            return iter(self.special('unbind'))
        if method in _QUESTIONS:
            return _QUESTIONS[method](self._node, *args, **kwargs)
        if method.startswith('new_'):  # such as `new_zeros`
            like = dict(dtype=self._node.dtype, device=self._node.device)
            return apply(self.trace, method[4:], None, *args, **{**like, **kwargs})
        return apply(self.trace, method, None, self.proxy, *args, **kwargs)

    def _check_unpatched(self, name: str) -> None:
        found = self.trace.class_attribute(self.kind(), name)
        if not (found is MISSING or is_torchs_own(found)):
            self.trace.refuse(f'calls Tensor.{name}, which is patched')

    def is_known(self) -> bool:
        """Whether its values can be had."""
        return self._node.op == 'constant' or _is_few_integers(self._node)

    def values(self) -> Tensor:
        if self._node.op == 'constant':
            return self._node.args[0]
        self.trace.guards.read(self._node.args[0], _integers)
        return self.real.clone()

    def overwrite(self, node: Node) -> None:
        """From now on the tensor has the values of `node`, and so has what it is a slice of."""
        old = self.node
        self.memory.writes += 1
        if self.parent is not None and self.parent.writes == self.writes:
            whole, *place = old.args
            if old.op == 'slice' and whole is self.parent._node:
                scattered = derived('scatter', whole, node, *place, shape=whole.shape)
                self.parent._node, self.parent.writes = scattered, self.memory.writes
        self._node, self.writes = node, self.memory.writes


def _is_few_integers(node: Node) -> bool:
    is_integer = node.dtype in (torch.int64, torch.int32) and node.device.type != 'meta'
    return node.op == 'input' and is_integer and prod(node.shape) <= _FEW_INTEGERS


def integers_of(node: Node, guards: Guards) -> tuple[int, ...] | None:
    """The values of a constant or of a few integers, which then become a guard."""
    if node.op == 'constant':
        return _integers(node.args[0], None)
    return guards.value(node.args[0], _integers) if _is_few_integers(node) else None


def _integers(tensor: Tensor, _: None) -> tuple[int, ...]:
    return tuple(tensor.flatten().tolist())


def apply(trace: Trace, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Apply torch's `function`, or for None the method `name` of the first argument."""
    handlers: list[TensorHandler] = []
    args, kwargs = _unpacked(trace, args, handlers), _unpacked(trace, kwargs, handlers)
    trace.operation = re.sub(r'^__(?:[ri](?=add|sub|mul|true))?(\w+)__$', r'\1', name)
    try:
        return _apply(trace, name, function, handlers, args, kwargs)
    except RuntimeError as error:
        trace.refuse(f'gets an error from {trace.operation}: {error}', TraceError)
    except Exception as error:  # so that the code's own `except` cannot take another way unseen
        trace.refuse(f'calls {trace.operation} in a way that we do not follow ({error})')


def _apply(
    trace: Trace, name: str, function: Any, handlers: list[TensorHandler], args: Any, kwargs: Any
) -> Any:
    if name in ('zeros_like', 'ones_like'):
        like = args[0].node
        name, function, handlers, args = name[:-5], None, [], [like.shape]
        kwargs = {'dtype': like.dtype, 'device': like.device, **kwargs}
    if name in ('empty', 'rand') or (name in FACTORIES and not handlers):
        return _create(trace, name, args, kwargs)
    if name == 'relu' and (kwargs.pop('inplace', False) or args[1:] == (True,)):
        name, function, args = 'relu_', None, args[:1]
    is_allowed = name in RULES or name in IN_PLACE or name in FOR_CONSTANTS or name in FACTORIES
    if name in ('expand', 'repeat') and len(handlers[0].node.shape) > 2:
        is_allowed = False  # so that one image's mask stays in the graph, and not its copies
    if is_allowed and name not in ('dropout', 'bernoulli_') and 'out' not in kwargs:
        if all(handler.is_known() for handler in handlers):
            return _compute(trace, name, function, handlers, args, kwargs)
    if name in _READS_VALUES:
        trace.refuse(f'depends on the values of {handlers[0].name}')
    if name not in RULES and name not in IN_PLACE:
        trace.refuse(f'calls {trace.operation}')
    first = handlers[0]
    args, kwargs = _mapped(args, trace.operand), _mapped(kwargs, trace.operand)
    if name in ('split', 'view', 'reshape'):  # whose sizes may be tensors
        args = (args[0], *_mapped(args[1:], _as_number))
    if name in IN_PLACE:
        return _in_place(trace, name, first, args, kwargs)
    result = RULES[name](*args, **kwargs)
    if isinstance(result, tuple):
        return tuple(_result(trace, node, first) for node in result)
    return _result(trace, result, first)


def _create(trace: Trace, name: str, args: Any, kwargs: Any) -> Any:
    trace.query(torch.get_default_dtype)
    if kwargs.pop('requires_grad', False) or kwargs.keys() - {'dtype', 'device', 'size'}:
        raise ValueError('it has unusual options')
    if kwargs.get('device') is None:
        kwargs['device'] = trace.query(_default_device)
    if name in FACTORIES:
        return _constant(trace, getattr(torch, name)(*args, **kwargs))
    kwargs['dtype'] = kwargs.get('dtype') or torch.get_default_dtype()
    return new_tensor(trace, arithmetic.new(name, *args, **kwargs))


def _default_device() -> torch.device:
    return torch.empty(0).device


def _compute(
    trace: Trace, name: str, function: Any, handlers: list[TensorHandler], args: Any, kwargs: Any
) -> Any:
    """Really compute an operation on constants."""
    is_in_place = name in IN_PLACE or name in ('__setitem__', 'fill_')
    if is_in_place and handlers[0].memory.owner is not None:
        trace.refuse(f'changes {handlers[0].memory.owner} in place')
    args, kwargs = (_mapped(values, TensorHandler.values) for values in (args, kwargs))
    if function is None:
        result = getattr(args[0], name)(*args[1:], **kwargs)
    else:
        result = function(*args, **kwargs)
    if is_in_place:
        return None if result is None else handlers[0].proxy
    # A result may be a view of an operand, so it is theirs whose operand it is.
    owner = next((one.memory.owner for one in handlers if one.memory.owner), None)
    if isinstance(result, tuple):
        return tuple(_constant(trace, part, owner) for part in result)
    return _constant(trace, result, owner) if isinstance(result, Tensor) else result


def _constant(trace: Trace, value: Tensor, owner: str | None = None) -> Any:
    return TensorHandler(trace, 'a tensor', constant(value), Memory(owner)).proxy


def _in_place(trace: Trace, name: str, target: TensorHandler, args: Any, kwargs: Any) -> Any:
    old = args[0]
    node = IN_PLACE[name](*args, **kwargs)
    if node.shape != old.shape or old.op == 'constant':
        raise ValueError('it changes a constant, or the shape of its tensor')
    if old.op == 'call' and not kwargs and not trace.is_used(old):  # a hook may hold that result
        node = derived('in_place', old, name, *args[1:], shape=old.shape)
    elif target.memory.owner is not None:
        trace.refuse(f'changes {target.memory.owner} in place')
    target.overwrite(trace.record(arithmetic.cast(node, old.dtype)))
    return target.proxy


def _result(trace: Trace, node: Node, first: TensorHandler) -> Any:
    if node is first.node:
        return first.proxy
    source = node
    while source.op in VIEWS and source is not first.node:
        source = source.args[0]
    if source is not first.node:
        return new_tensor(trace, node)
    handler = TensorHandler(trace, first.name, trace.record(node), first.memory)
    handler.parent = first
    return handler.proxy


def new_tensor(trace: Trace, node: Node, owner: str | None = None) -> Any:
    """The proxy of a result that has memory of its own."""
    return TensorHandler(trace, 'a tensor', trace.record(node), Memory(owner)).proxy


def _unpacked(trace: Trace, value: Any, handlers: list[TensorHandler]) -> Any:
    """`value` in plain containers, with a handler for each tensor. Those are added to a list."""
    handler = handler_of(value)
    if isinstance(handler, TensorHandler):
        handlers.append(handler)
        return handler
    if handler is not None:
        if not issubclass(handler.kind(), (list, tuple)):
            trace.refuse(f'gives {handler.name} to torch')
        value = list(value)
    if type(value) in (tuple, list):
        return type(value)(_unpacked(trace, item, handlers) for item in value)
    if type(value) is dict:
        return {key: _unpacked(trace, item, handlers) for key, item in value.items()}
    if type(value) is slice:
        ends = value.start, value.stop, value.step
        return slice(*(end if handler_of(end) is None else int(end) for end in ends))
    return value


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with each handler or node in it changed."""
    if type(value) in (tuple, list):
        return type(value)(_mapped(item, change) for item in value)
    if type(value) is dict:
        return {key: _mapped(item, change) for key, item in value.items()}
    return change(value) if isinstance(value, (TensorHandler, Node)) else value


def _as_number(node: Node) -> int:
    if node.op != 'constant':
        raise ValueError('a size depends on the values of a tensor')
    return movement.index(node.args[0])
