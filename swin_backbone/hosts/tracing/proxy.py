"""What traced code holds in place of an object. All that it does to one goes to a handler."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from ...fusion import NotFusable

if TYPE_CHECKING:
    from .trace import Trace

_ARITHMETIC = 'add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or'.split()
_OTHERS = """call getitem setitem delitem len iter next reversed contains bool int float complex
    index round trunc floor ceil neg pos abs invert eq ne lt le gt ge hash str repr format bytes dir
    enter exit""".split()
SPECIAL_METHODS = [
    *(f'__{prefix}{name}__' for name in _ARITHMETIC for prefix in ('', 'r', 'i')),
    *(f'__{name}__' for name in _OTHERS),
]


class TraceError(NotFusable):
    """The code itself fails, as for a size that it does not take."""


class Handler:
    """Decides what happens to one proxy. This one refuses everything."""

    def __init__(self, trace: Trace, name: str) -> None:
        self.trace, self.name = trace, name  # as the user's code reaches it
        self.proxy: Any = Proxy(self)
        trace.handlers.append(self)

    def kind(self) -> type:
        """The class of what the proxy stands for."""
        return object

    def attribute(self, name: str) -> Any:
        self.trace.refuse(f'reads {self.name}.{name}')

    def store(self, name: str, value: Any) -> None:
        self.trace.refuse(f'stores {self.name}.{name}')

    def special(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Apply one of Python's special methods, such as `__getitem__`."""
        self.refuse(method)

    def refuse(self, method: str) -> NoReturn:
        if method == '__call__':
            self.trace.refuse(f'calls {self.name}')
        if method in ('__setitem__', '__delitem__'):
            self.trace.refuse(f'stores into {self.name}')
        self.trace.refuse(f'applies {method.strip("_")} to {self.name}')


class Proxy:
    __slots__ = ('handler',)

    def __init__(self, handler: Handler) -> None:
        object.__setattr__(self, 'handler', handler)

    def __getattribute__(self, name: str) -> Any:
        handler = handler_of(self)
        if name == '__class__':
            return handler.trace.proxy_of_pinned(handler.kind(), f'type({handler.name})')
        return handler.attribute(name)

    def __setattr__(self, name: str, value: Any) -> None:
        handler_of(self).store(name, value)

    def __delattr__(self, name: str) -> None:
        handler = handler_of(self)
        handler.trace.refuse(f'deletes {handler.name}.{name}')


def handler_of(value: Any) -> Any:
    """A proxy's handler; None for any other value."""
    return object.__getattribute__(value, 'handler') if type(value) is Proxy else None


def _forwarded(method: str) -> Any:
    def forward(proxy: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        return handler_of(proxy).special(method, *args, **kwargs)

    return forward


for _method in SPECIAL_METHODS:
    setattr(Proxy, _method, _forwarded(_method))
