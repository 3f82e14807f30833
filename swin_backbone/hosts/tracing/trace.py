"""One traced call of a module's `forward`."""

from __future__ import annotations

import os
import sys
from operator import getitem
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from ...fusion import NotFusable
from ...torch_internals import autocast_dtype, special_kind, writes
from .builtins import HARMLESS_IDS, builtins_for
from .functions import FunctionHandler, Globals
from .graph import Node
from .guards import MISSING, Guards, is_plain
from .meanings import meaning_of
from .objects import NamespaceHandler, ObjectHandler
from .proxy import Handler, TraceError, handler_of
from .tensors import Memory, TensorHandler

OUR_SUBCLASSES: dict[type, type] = {}  # with the host's class. Traced code sees through them
_HEAP_TYPE = 1 << 9  # the flag of a class that is not built in, and so can be changed


class Trace:
    """Make one with `Trace.of`.

    Attributes:
        refusal: Why the call cannot be followed, if it cannot. The guards then tell how long so.
        nodes: In the order of the code.
        result: What the call returns, with a node for each tensor.
        stores: The plain values that it gives to attributes, by the module's place and the name.
        is_checkpointed: Whether the code saves memory by computing some of it again.
    """

    def __init__(self, roots: tuple[Any, ...], unfollowed: dict[str, str]) -> None:
        self.guards, self.builtins = Guards(roots), builtins_for(self)
        self.refusal: NotFusable | None = None
        self.nodes: dict[Node, None] = {}
        self.result: Any = None
        self.stores: dict[tuple[int, str], Any] = {}
        self.is_checkpointed, self.checkpoint_depth = False, 0
        self.unfollowed = unfollowed  # the linear layers that are to be called, and why
        self.newly_unfollowed: tuple[str, str] | None = None
        self.variables: list[Any] = []  # of closures: (code, name, first value, cell)
        self.handlers: list[Handler] = []
        self._proxies: dict[int, Any] = {}
        self._globals: dict[int, Globals] = {}
        self._class_attributes: dict[Any, Any] = {}
        self._constants: list[tuple[Tensor, int]] = []  # that the graph uses, and their versions
        self.operation = ''  # the name of the one that is being recorded

    @classmethod
    def of(cls, host: type, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Trace:
        """Trace `host.forward(module, *args, **kwargs)`."""
        unfollowed: dict[str, str] = {}
        is_grad_enabled = torch.is_grad_enabled()
        while True:
            trace = cls((module, args, kwargs), unfollowed)
            # Constants must serve in and out of inference mode.
            with torch.inference_mode(False), torch.set_grad_enabled(is_grad_enabled):
                trace._run(host)
            if trace.newly_unfollowed is None or trace.newly_unfollowed[0] in unfollowed:
                return trace
            unfollowed.update([trace.newly_unfollowed])
            trace.close()

    def close(self) -> None:
        """Let go of the call's tensors now. They are in cycles, which Python frees much later."""
        self.guards.values.clear()
        for each in (*self.handlers, self):
            vars(each).clear()

    def _run(self, host: type) -> None:
        try:
            self.query(torch.is_grad_enabled)
            forward = self.class_attribute(host, 'forward')
            names = getattr(getattr(forward, '__code__', None), 'co_varnames', ())[1:]
            count = self.guards.value(1, _length)
            args = [
                self.proxy(self.guards.read(1, getitem, i), [*names, *['an argument'] * count][i])
                for i in range(count)
            ]
            keys = self.guards.value(2, _keys)
            kwargs = {key: self.proxy(self.guards.read(2, getitem, key), key) for key in keys}
            result = self.proxy_of_pinned(forward, 'forward')(
                self.proxy(0, 'self'), *args, **kwargs
            )
            self.result = self._returned(result)
            self._check_variables()
        except Exception as error:  # the code will raise it again, if it is the code's own
            self.refusal = self.refusal or TraceError(f'it raises {type(error).__name__}: {error}')

    def _returned(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._returned, value))
        handler = handler_of(value)
        if isinstance(handler, TensorHandler):
            return self.operand(handler)
        if not is_plain(value):
            self.refuse(f'returns {"an object" if handler is None else handler.name}')
        return value

    def _check_variables(self) -> None:
        for namespace in self._globals.values():
            for name in namespace.keys() - {'__builtins__'}:
                self.refuse(f'stores the global {name}')
        for code, name, value, cell in self.variables:
            if cell.cell_contents is not value:
                self.refuse(f'stores {name}, in {code.co_name}')
        if any(writes(tensor) != version for tensor, version in self._constants):
            self.refuse('changes a tensor after it has used it')

    def refuse(self, doing: str, kind: type[NotFusable] = NotFusable) -> NoReturn:
        """End the trace. It stays refused even if the code catches the exception."""
        self.refusal = self.refusal or kind(f'it {doing}{self._where()}')
        raise self.refusal

    def _where(self) -> str:
        """The line of the user's code that is running."""
        frame: Any = sys._getframe(1)
        while frame is not None:
            scope = frame.f_globals
            if type(scope) is Globals and not scope.real.get('__name__', '').startswith('torch.'):
                file = os.path.basename(frame.f_code.co_filename)
                return f' ({file}, line {frame.f_lineno})'
            frame = frame.f_back
        return ''

    # Python's objects

    def proxy(self, place: int, name: str) -> Any:
        """What the code gets for the value at that place among the guards'."""
        value = self.guards.values[place]
        if is_plain(value):
            return value
        if type(value) is tuple:
            return tuple(
                item
                if is_plain(item)
                else self.proxy(self.guards.read(place, getitem, i), f'{name}[{i}]')
                for i, item in enumerate(value)
            )
        if _is_static(value):
            return self.proxy_of_pinned(value, name)
        self.guards.note_object(place)
        if id(value) not in self._proxies:
            self._proxies[id(value)] = self._handler(place, name).proxy
        return self._proxies[id(value)]

    def proxy_of_pinned(self, value: Any, name: str) -> Any:
        """The same for a value that the guards hold by its identity."""
        if is_plain(value) or id(value) in HARMLESS_IDS:
            return value
        if type(value) is tuple:
            return tuple(self.proxy_of_pinned(item, name) for item in value)
        if not _is_static(value):
            return self.proxy(self.guards.place_of(value), name)
        if id(value) not in self._proxies:
            meaning = None if isinstance(value, ModuleType) else meaning_of(self, value)
            if meaning is None and isinstance(value, (type, ModuleType)):
                self._proxies[id(value)] = NamespaceHandler(self, name, value).proxy
            else:
                self._proxies[id(value)] = FunctionHandler(self, name, value, meaning).proxy
        return self._proxies[id(value)]

    def _handler(self, place: int, name: str) -> Handler:
        value = self.guards.values[place]
        if not issubclass(type(value), Tensor):
            return ObjectHandler(self, name, place)
        if special_kind(value):
            self.refuse(f'reads {name}, which is {special_kind(value)}')
        self.query(autocast_dtype, value.device.type)
        facts = tuple(value.shape), value.dtype, value.device
        requires_grad = value.requires_grad and torch.is_grad_enabled()
        node = Node('input', (place,), *facts, requires_grad, name)
        return TensorHandler(self, name, node, Memory(name), value)

    def method(self, function: Any, instance: Any) -> Any:
        return lambda *args, **kwargs: function(instance, *args, **kwargs)

    def globals_of(self, real: dict[str, Any]) -> Globals:
        if id(real) not in self._globals:
            self._globals[id(real)] = Globals(self, real)
        return self._globals[id(real)]

    def class_attribute(
        self, kind: type, name: str, after: type | None = None, sees_ours: bool = False
    ) -> Any:
        """What a class or its bases hold under a name, as it is stored; or MISSING.

        Args:
            after: As for `super`, look only in the bases that follow this one.
            sees_ours: Look in our subclass too. Its `forward` only stands in for its base's.
        """
        key = kind, name, after, sees_ours
        if key not in self._class_attributes:
            bases = self.guards.pin_attribute(kind, '__mro__')
            found = MISSING
            for base in bases[bases.index(after) + 1 :] if after else bases:
                if not base.__flags__ & _HEAP_TYPE:
                    found = vars(base).get(name, MISSING)
                elif sees_ours or base not in OUR_SUBCLASSES:
                    found = self.guards.pin_item(base, vars(base), name)
                if found is not MISSING:
                    break
            self._class_attributes[key] = found
        return self._class_attributes[key]

    def query(self, function: Any, *args: Any) -> Any:
        """The answer of a function that only tells how things are. It becomes a guard."""
        answer = self.guards.value(0, _ask, (function, args))
        if isinstance(answer, type):
            raise answer()
        return answer

    def is_grad_enabled(self) -> bool:
        if self.checkpoint_depth:  # where it may differ between the two passes
            self.refuse('asks for gradients within a checkpoint')
        return torch.is_grad_enabled()

    # The graph

    def requires_grad(self, node: Node) -> bool:
        if node.op == 'input':
            return self.guards.values[node.args[0]].requires_grad
        if self.checkpoint_depth or any(each.op == 'call' for each in self.nodes):
            self.refuse('asks whether a result requires a gradient')
        return node.requires_grad

    def operand(self, handler: TensorHandler) -> Node:
        """The node of a tensor that the graph is to use."""
        node = handler.node
        if node.op == 'constant':
            self._constants.append((node.args[0], writes(node.args[0])))
        return node

    def record(self, node: Node) -> Node:
        """Add a node to the graph, after those of its inputs that are new too."""
        if node not in self.nodes:
            for source in node.inputs():
                self.record(source)
            node.origin = node.origin or self.operation + self._where()
            self.nodes[node] = None
        return node

    def is_used(self, node: Node) -> bool:
        return any(node in other.inputs() for other in self.nodes)


def _is_static(value: Any) -> bool:
    """Whether it is a function, a class or a file."""
    kind = type(value)
    if issubclass(kind, (FunctionType, BuiltinFunctionType, type, ModuleType)):
        return True
    return kind.__module__ == 'numpy' and kind.__name__ in ('ufunc', '_ArrayFunctionDispatcher')


def _length(args: tuple[Any, ...], _: None) -> int:
    return len(args)


def _keys(kwargs: dict[str, Any], _: None) -> tuple[str, ...]:
    return tuple(kwargs)


def _ask(_: Any, question: Any) -> Any:
    """The function's answer, or the class of its exception."""
    try:
        return question[0](*question[1])
    except Exception as error:
        return type(error)
