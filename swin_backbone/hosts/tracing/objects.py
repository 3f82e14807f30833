"""Proxies for modules, classes, files, containers and all other objects.

Attributes are looked up as Python does it, but here: so each look becomes a guard, and a property
or a `__getattr__` is traced like any other code, and never really run.
"""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from enum import Enum
from functools import partial
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import TYPE_CHECKING, Any

from torch import nn
from torch.autograd import Function

from ...mmcv_ops.extension import entry_point
from ...torch_internals import MEMBER_KEYS, SUBMODULES_KEY, is_torchs_own
from .compiled_ops import apply_function
from .guards import MISSING, is_plain, summary
from .proxy import Handler, handler_of

if TYPE_CHECKING:
    from .trace import Trace

_MOST_ITEMS = 256  # of a container that the code goes through
_CONTAINERS = (list, tuple, OrderedDict, dict, set, frozenset)
_READING = """__getitem__ __len__ __iter__ __reversed__ __contains__ __eq__ __ne__ __add__ __mul__
    __rmul__ copy count index keys values items""".split()
_STANDARD_LOOKUPS = [
    kind.__getattribute__ for kind in (object, SimpleNamespace, int, str, *_CONTAINERS)
]
_LOCKS = (type(threading.Lock()), type(threading.RLock()))


def own_attribute(owner: Any, name: str) -> Any:
    """What an object itself holds under a name; MISSING if nothing."""
    try:
        return object.__getattribute__(owner, '__dict__').get(name, MISSING)
    except AttributeError:
        return MISSING


def _in_dict(module: nn.Module, name: str) -> Any:
    """The same for a module, which is sure to have a dict."""
    return module.__dict__.get(name, MISSING)


def module_attribute(module: nn.Module, name: str) -> Any:
    """The same, with its weights, buffers and submodules."""
    attributes = module.__dict__
    if name in attributes:
        return attributes[name]
    for key in MEMBER_KEYS:
        if name in attributes[key]:
            return attributes[key][name]
    return MISSING


def _field(owner: Any, descriptor: Any) -> Any:
    """What a slot holds, or a field of a built-in class."""
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return MISSING


def _item(mapping: dict[Any, Any], key: Any) -> Any:
    return dict.get(mapping, key, MISSING)


def _contents(container: Any, base: Any) -> Any:
    """A mapping's keys or another container's items; None if there are too many."""
    return tuple(base.__iter__(container)) if base.__len__(container) <= _MOST_ITEMS else None


class ObjectHandler(Handler):
    """For an instance, which is at `place` among the guards' values."""

    def __init__(self, trace: Trace, name: str, place: int) -> None:
        super().__init__(trace, name)
        self.place, self.real = place, trace.guards.values[place]

    def kind(self) -> type:
        return type(self.real)

    def attribute(self, name: str) -> Any:
        lookup = self.trace.class_attribute(self.kind(), '__getattribute__')
        try:
            if any(lookup is standard for standard in _STANDARD_LOOKUPS):
                return self.standard_attribute(name)
            return self.bound(lookup, '__getattribute__')(name)
        except AttributeError:
            fallback = self.trace.class_attribute(self.kind(), '__getattr__')
            if fallback is MISSING or self._has_torchs_getattr():
                raise
        return self.bound(fallback, '__getattr__')(name)

    def standard_attribute(self, name: str) -> Any:
        """What `object.__getattribute__` gives, and a module's `__getattr__` after it."""
        trace = self.trace
        if (self.place, name) in trace.stores:
            return trace.stores[self.place, name]
        if name == '__dict__' and any(place == self.place for place, _ in trace.stores):
            trace.refuse(f'reads {self._name_of(name)}')
        found = trace.class_attribute(self.kind(), name)
        if found is MISSING or not hasattr(type(found), '__set__'):
            reader: Any = own_attribute
            if self._has_torchs_getattr():
                reader = module_attribute if found is MISSING else _in_dict
            place = trace.guards.read(self.place, reader, name)
            if trace.guards.values[place] is not MISSING:
                return trace.proxy(place, self._name_of(name))
        if found is MISSING:
            raise AttributeError(name)
        return self.bound(found, name)

    def member(self, name: str) -> Any:
        """What a module's own `__getattr__` gives."""
        place = self.trace.guards.read(self.place, module_attribute, name)
        if self.trace.guards.values[place] is MISSING:
            raise AttributeError(name)
        return self.trace.proxy(place, self._name_of(name))

    def _has_torchs_getattr(self) -> bool:
        found = self.trace.class_attribute(self.kind(), '__getattr__')
        return found is nn.Module.__getattr__ and is_torchs_own(found)

    def _name_of(self, name: str) -> str:
        return name if self.place == 0 else f'{self.name}.{name}'

    def bound(self, found: Any, name: str) -> Any:
        """What the class's attribute `found` is, when it is read from this object."""
        trace, kind, label = self.trace, type(found), self._name_of(name)
        if found is object.__getattribute__:
            return self.standard_attribute
        if kind is FunctionType:
            return trace.method(trace.proxy_of_pinned(found, label), self.proxy)
        if kind is property:
            return trace.proxy_of_pinned(found.fget, label)(self.proxy)
        if kind in (MemberDescriptorType, GetSetDescriptorType) or kind.__name__ == '_tuplegetter':
            place = trace.guards.read(self.place, _field, found)
            if trace.guards.values[place] is MISSING:
                raise AttributeError(name)
            return trace.proxy(place, label)
        if hasattr(found, '__objclass__') and not isinstance(found, Enum):  # written in C
            return partial(self._builtin_method, found.__objclass__, name)
        return bound_to_class(trace, found, label, self.proxy, self.kind())

    def store(self, name: str, value: Any) -> None:
        """Allow a module to note a plain value. A plan then notes it too."""
        trace, kind = self.trace, self.kind()
        is_standard = trace.class_attribute(kind, '__setattr__') is nn.Module.__setattr__
        if is_standard and is_plain(value) and trace.class_attribute(kind, name) is MISSING:
            before = trace.guards.value(self.place, module_attribute, name)
            if before is MISSING or is_plain(before):
                if summary(before) != summary(value) or (self.place, name) in trace.stores:
                    trace.stores[self.place, name] = value
                return
        self.trace.refuse(f'stores {self._name_of(name)}')

    def special(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        kind, trace = self.kind(), self.trace
        if kind in _LOCKS and method in ('__enter__', '__exit__'):
            return None
        if kind in (MethodType, partial) and method == '__call__':
            return self._call_wrapped(*args, **kwargs)
        if self.real is os.environ and method == '__getitem__':  # and so `get` and `in`
            value = trace.query(os.getenv, *args)
            if value is None:
                raise KeyError(*args)
            return value
        found = trace.class_attribute(kind, method)
        if found is not MISSING and found is not None:
            return self.bound(found, method)(*args, **kwargs)
        if method == '__bool__':
            return trace.class_attribute(kind, '__len__') is MISSING or len(self.proxy) > 0
        if method == '__radd__' and issubclass(kind, (list, tuple)):
            return args[0] + self._copy(list if issubclass(kind, list) else tuple)
        self.refuse(method)

    def _call_wrapped(self, *args: Any, **kwargs: Any) -> Any:
        def part(name: str) -> Any:
            return self.bound(vars(self.kind())[name], name)

        if self.kind() is MethodType:
            return part('__func__')(part('__self__'), *args, **kwargs)
        return part('func')(*part('args'), *args, **{**part('keywords'), **kwargs})

    def _builtin_method(self, base: type, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method of one of Python's own classes, if it only reads."""
        if base is object and name in ('__eq__', '__ne__', '__hash__'):
            if name == '__hash__':
                return id(self)
            if name == '__ne__':
                equal = self.special('__eq__', *args)
                return equal if equal is NotImplemented else not equal
            return True if args[0] is self.proxy else NotImplemented
        if base in (int, float, str) and isinstance(self.real, Enum):  # which is held by identity
            others = [
                handler_of(x).real if isinstance(handler_of(x), ObjectHandler) else x for x in args
            ]
            if all(is_plain(x) or issubclass(type(x), Enum) for x in others):
                return getattr(base, name)(self.real, *others)
        if issubclass(base, dict) and name in ('__getitem__', '__contains__', 'get'):
            return self._look_up(name, *args)
        if base in _CONTAINERS and name in _READING:
            others = [_copy_of(x, base) for x in args]
            return getattr(self._copy(base), name)(*others, **kwargs)
        if name.startswith('__'):
            self.refuse(name)
        self.trace.refuse(f'calls {self._name_of(name)}')

    def _look_up(self, method: str, key: Any, default: Any = None) -> Any:
        handler = handler_of(key)
        if isinstance(handler, ObjectHandler) and isinstance(handler.real, Enum):
            key = handler.real
        elif handler is not None or not isinstance(summary(key), (tuple, list)):
            self.trace.refuse(f'looks an object up in {self.name}')
        place = self.trace.guards.read(self.place, _item, key)
        is_there = self.trace.guards.values[place] is not MISSING
        if method == '__contains__':
            return is_there
        if is_there:
            return self.trace.proxy(place, f'{self.name}[{key!r}]')
        if method == 'get':
            return default
        if self.trace.class_attribute(self.kind(), '__missing__') is not MISSING:
            self.trace.refuse(f'adds {key!r} to {self.name}')
        raise KeyError(key)

    def _copy(self, base: type) -> Any:
        """A plain container with proxies for this one's items."""
        order = OrderedDict if isinstance(self.real, OrderedDict) else base
        place = self.trace.guards.read(self.place, _contents, order)
        if self.trace.guards.values[place] is None:
            self.trace.refuse(f'goes through {self.name}, which is long')
        items = self.trace.proxy(place, self.name)
        if not issubclass(base, dict):
            return base(items)  # type: ignore[call-arg]
        items = {key: self._look_up('get', key) for key in items}
        if self.name.endswith(SUBMODULES_KEY):  # as the user would name a submodule
            for key, item in items.items():
                if item is not None:
                    handler_of(item).name = f'{self.name.removesuffix(SUBMODULES_KEY)}{key}'
        return items


def _copy_of(value: Any, base: type) -> Any:
    handler = handler_of(value)
    if isinstance(handler, ObjectHandler) and issubclass(handler.kind(), base):
        return handler._copy(base)
    return value


def bound_to_class(trace: Trace, found: Any, name: str, instance: Any, owner: type) -> Any:
    """What a class's attribute is, when it is read from an instance, or for None from the class."""
    if type(found) is staticmethod:
        return trace.proxy_of_pinned(found.__func__, name)
    if type(found) is classmethod:
        function = trace.proxy_of_pinned(found.__func__, name)
        return trace.method(function, trace.proxy_of_pinned(owner, owner.__name__))
    proxy = trace.proxy_of_pinned(found, name)
    getter = trace.class_attribute(type(found), '__get__')
    if type(getter) is FunctionType:
        owner_proxy = trace.proxy_of_pinned(owner, owner.__name__)
        return trace.proxy_of_pinned(getter, name)(proxy, instance, owner_proxy)
    if getter is not MISSING and instance is not None:
        trace.refuse(f'reads {name}')
    return proxy


class NamespaceHandler(Handler):
    """For a class or a file, which the guards hold by its identity."""

    def __init__(self, trace: Trace, name: str, real: Any) -> None:
        super().__init__(trace, name)
        self.real = real

    def kind(self) -> type:
        return type(self.real)

    def attribute(self, name: str) -> Any:
        trace, real, label = self.trace, self.real, f'{self.name}.{name}'
        if isinstance(real, ModuleType):
            found = trace.guards.pin_item(real, vars(real), name)
            if found is MISSING and vars(real).get('__getattr__') is entry_point:  # our `mmcv._ext`
                found = entry_point(name)
            if found is MISSING and (type(real) is not ModuleType or '__getattr__' in vars(real)):
                trace.refuse(f'reads {label}')
        elif name in ('__name__', '__qualname__'):
            return trace.query(getattr, real, name)
        else:
            found = trace.class_attribute(real, name, sees_ours=True)
            if name == 'apply' and found is trace.class_attribute(Function, name) is not MISSING:
                return partial(apply_function, trace, self.proxy)
            if found is not MISSING:
                return bound_to_class(trace, found, label, None, real)
            if issubclass(real, Enum) and name in real.__members__:
                found = real[name]
            elif trace.class_attribute(type(real), name) is not MISSING or hasattr(
                type(real), '__getattr__'
            ):
                trace.refuse(f'reads {label}')
        if found is MISSING:
            raise AttributeError(name)
        return trace.proxy_of_pinned(found, label)

    def special(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if type(self.real) in (type, ModuleType) or issubclass(type(self.real), type):
            if method in ('__eq__', '__ne__'):
                return (args[0] is self.proxy) == (method == '__eq__')
            if method == '__hash__':
                return id(self)
        if method == '__bool__' and type(self.real) in (type, ModuleType):
            return True
        self.refuse(method)
