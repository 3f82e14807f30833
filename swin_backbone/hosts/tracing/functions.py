"""Proxies for functions. A function in Python is run from its own code, with other globals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any

from .guards import MISSING
from .proxy import Handler

if TYPE_CHECKING:
    from .trace import Trace


class Globals(dict):
    """A file's variables, as traced code sees them. What it stores stays in this dict."""

    def __init__(self, trace: Trace, real: dict[str, Any]) -> None:
        super().__init__(__builtins__=trace.builtins)
        self.trace, self.real, self.proxies = trace, real, {}  # type: ignore[var-annotated]

    def __getitem__(self, name: str) -> Any:
        if name not in self.proxies:
            self.proxies[name] = self._find(name)
        return self.proxies[name]

    def _find(self, name: str) -> Any:
        found = self.trace.guards.pin_item(self.real, self.real, name)
        if found is not MISSING:
            return self.trace.proxy_of_pinned(found, name)
        if name not in self.trace.builtins:
            self.trace.refuse(f'calls {name}')
        return self.trace.builtins[name]


class FunctionHandler(Handler):
    """`meaning` stands in for a function that we know. Any other is traced, if it is Python."""

    def __init__(
        self, trace: Trace, name: str, real: Any, meaning: Callable[..., Any] | None
    ) -> None:
        super().__init__(trace, name)
        self.real, self.meaning = real, meaning
        self._traced: Callable[..., Any] | None = None

    def kind(self) -> type:
        return type(self.real)

    def attribute(self, name: str) -> Any:
        if name in ('__name__', '__qualname__', '__module__'):
            return self.trace.query(getattr, self.real, name)
        if type(self.real) is not FunctionType or hasattr(FunctionType, name):
            return super().attribute(name)
        found = self.trace.guards.pin_attribute(self.real, name)
        if found is MISSING:
            raise AttributeError(name)
        return self.trace.proxy_of_pinned(found, f'{self.name}.{name}')

    def special(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if method == '__call__' and self.meaning is not None:
            return self.meaning(*args, **kwargs)
        if method == '__call__' and type(self.real) is FunctionType:
            self._traced = self._traced or self._rebuilt()
            return self._traced(*args, **kwargs)
        if method in ('__eq__', '__ne__'):
            return (args[0] is self.proxy) == (method == '__eq__')
        if method in ('__bool__', '__hash__'):
            return True if method == '__bool__' else id(self)
        self.refuse(method)

    def _rebuilt(self) -> Callable[..., Any]:
        """The same code, with proxies for its globals, its defaults and its closure."""
        trace, real = self.trace, self.real
        pinned = partial(trace.guards.pin_attribute, real)
        code, namespace = pinned('__code__'), trace.globals_of(real.__globals__)
        captured = {}
        for name, cell in zip(code.co_freevars, real.__closure__ or ()):
            captured[name] = trace.proxy_of_pinned(
                trace.guards.pin_attribute(cell, 'cell_contents'), name
            )
        cells = tuple(map(CellType, captured.values()))
        defaults = trace.proxy_of_pinned(pinned('__defaults__'), f'a default of {real.__name__}')
        function = FunctionType(code, namespace, real.__name__, defaults, cells)
        if code.co_kwonlyargcount and pinned('__kwdefaults__') is not None:
            function.__kwdefaults__ = dict(trace.proxy_of_pinned(real.__kwdefaults__, 'defaults'))
        trace.variables += [(code, *pair, cell) for pair, cell in zip(captured.items(), cells)]
        return function
