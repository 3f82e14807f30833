"""Python's built-in names, as traced code sees them. Any other, such as `print`, is refused."""

from __future__ import annotations

import builtins
import functools
import itertools
import operator
import sys
from abc import ABCMeta
from importlib.util import resolve_name
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from .guards import MISSING
from .objects import NamespaceHandler, ObjectHandler, bound_to_class
from .proxy import Handler, handler_of

if TYPE_CHECKING:
    from .trace import Trace

# They can reach nothing but what they are given, which is plain values and proxies.
_HARMLESS = """abs all any bool bytes dict divmod enumerate filter float format frozenset getattr
    hasattr int iter len list map max min next pow range reversed round set setattr slice sorted
    str sum tuple zip Ellipsis NotImplemented""".split()
HARMLESS = {name: getattr(builtins, name) for name in _HARMLESS}
HARMLESS.update(
    (name, value)
    for name, value in vars(builtins).items()
    if isinstance(value, type) and issubclass(value, BaseException)
)
_FROM_FILES = [functools.partial, functools.reduce, operator.add, operator.index, operator.mul]
_FROM_FILES += [itertools.accumulate, itertools.chain, itertools.product]
HARMLESS_IDS = set(map(id, [*HARMLESS.values(), *_FROM_FILES]))
_STANDARD_CHECKS: list[Any] = [
    type(kind).__subclasscheck__ for kind in (object, Tensor, nn.Parameter)
]
_STANDARD_CHECKS.append(ABCMeta.__subclasscheck__)


def builtins_for(trace: Trace) -> dict[str, Any]:
    def kind_of(value: Any) -> type:
        handler = handler_of(value)
        return type(value) if handler is None else handler.kind()

    def real_class(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(real_class, value))
        handler = handler_of(value)
        kind: Any = value if handler is None else getattr(handler, 'real', None)
        if type(kind).__module__ == 'typing':
            kind = kind.__origin__
        if not isinstance(kind, type) or type(kind).__subclasscheck__ not in _STANDARD_CHECKS:
            trace.refuse('asks for the class of a value in an unusual way')
        return kind

    def super_(*given: Any) -> Any:
        if not given:  # as Python finds them
            frame = sys._getframe(1)
            given = frame.f_locals['__class__'], frame.f_locals[frame.f_code.co_varnames[0]]
        return _SuperHandler(trace, real_class(given[0]), handler_of(given[1])).proxy

    def import_(name: str, scope: Any, _: Any, wanted: Any, level: int) -> Any:
        if level:
            name = resolve_name('.' * level + name, scope.real['__package__'])
        if trace.guards.pin_item(sys.modules, sys.modules, name) is MISSING:
            trace.refuse(f'imports {name}')
        name = name if wanted else name.partition('.')[0]
        return trace.proxy_of_pinned(sys.modules[name], name)

    return {
        **HARMLESS,
        'isinstance': lambda value, kinds: issubclass(kind_of(value), real_class(kinds)),
        'issubclass': lambda kind, kinds: issubclass(real_class(kind), real_class(kinds)),
        'callable': lambda value: trace.class_attribute(kind_of(value), '__call__') is not MISSING,
        'type': lambda value: trace.proxy_of_pinned(kind_of(value), kind_of(value).__name__),
        'super': super_,
        '__import__': import_,
    }


class _SuperHandler(Handler):
    def __init__(self, trace: Trace, after: type, instance: Any) -> None:
        super().__init__(trace, 'super()')
        self.after, self.instance = after, instance

    def attribute(self, name: str) -> Any:
        instance, trace = self.instance, self.trace
        is_class = isinstance(instance, NamespaceHandler)
        if not (is_class or isinstance(instance, ObjectHandler)):
            return super().attribute(name)
        owner = instance.real if is_class else instance.kind()
        found = trace.class_attribute(owner, name, self.after)
        if found is MISSING:
            raise AttributeError(name)
        return (
            bound_to_class(trace, found, name, None, owner)
            if is_class
            else instance.bound(found, name)
        )
