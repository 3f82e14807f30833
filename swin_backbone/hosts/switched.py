"""A host's module is switched by giving that one object a subclass of its class.

A `forward` stored on the object would go on pointing at it from DataParallel's replicas. With a
subclass, the object's attributes stay as they are, and every copy computes with its own weights.
"""

from __future__ import annotations

import logging
import sys
from functools import lru_cache
from typing import Any

from torch import nn

from .. import log
from ..fusion import Engine, LeftUnfused, NotFusable
from . import known
from .adapter import Adapter

_hosts: dict[type, type] = {}  # for each of our subclasses, the host's class


class HostEngine(Engine):
    """An engine that is told which of a host's modules is at work."""

    def enter(self, module: nn.Module) -> None:
        """The module's `forward` begins."""

    def leave_to_host(self, module: nn.Module, cause: NotFusable) -> None:
        """The module runs its own code."""
        if not isinstance(cause, LeftUnfused):
            say_unfused(type(module), cause.args[0])


def host_class(module: nn.Module) -> type:
    """The class that the module had before it was switched."""
    return _hosts.get(type(module), type(module))


def is_switched(module: nn.Module) -> bool:
    return isinstance(module, tuple(_hosts))


def is_buried(module: nn.Module) -> bool:
    """Whether someone else has put a subclass over ours."""
    return is_switched(module) and type(module) not in _hosts


@lru_cache(maxsize=None, typed=True)  # noqa: UP033
def adapter_for(host: type, role: str, engine: HostEngine) -> Adapter:
    """The one adapter for a class and an engine, which keeps what it has learned of the class."""
    return known.adapter_for(host, role, engine)


def switch(module: nn.Module, role: str, engine: HostEngine) -> None:
    module.__class__ = _subclass(host_class(module), role, engine)


def switch_back(module: nn.Module) -> None:
    if type(module) in _hosts:
        module.__class__ = host_class(module)


def say_unfused(host: type, cause: str) -> None:
    """Tell the user, once, why modules of the class `host` run their own code."""
    log.once(logging.WARNING, f'{host.__name__} runs its own code, unaccelerated, where {cause}')


@lru_cache(maxsize=None, typed=True)  # noqa: UP033
def _subclass(host: Any, role: str, engine: HostEngine) -> Any:
    """The subclass of `host` whose `forward` runs on `engine` whenever it can."""
    adapter = adapter_for(host, role, engine)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if args else kwargs.get(adapter.parameters[0])
        if engine.may_fuse(x):
            engine.enter(self)
            try:
                adapter.check(self, x)
                return adapter.forward(self, *args, **kwargs)
            except NotFusable as cause:
                engine.leave_to_host(self, cause)
        return host.forward(self, *args, **kwargs)

    def reduce(self: Any, protocol: int) -> Any:
        arguments = host, engine.backend, _version(host), role
        return _rebuild, arguments, nn.Module.__getstate__(self)

    def prepare_scriptable(self: Any) -> Any:
        say_unfused(host, 'torch.jit.script has been called, which undoes accelerate()')
        switch_back(self)
        return self

    members = dict(forward=forward, __reduce_ex__=reduce, __prepare_scriptable__=prepare_scriptable)
    # Under the host's name, by which FSDP's policies and `device_map` look for blocks.
    subclass = type(host)(host.__name__, (host,), dict(members, __module__=__name__))
    _hosts[subclass] = host
    return subclass


def _rebuild(host: type, backend: str, version: str, role: str = '') -> Any:
    """An empty module for a pickle to fill: switched, unless the host's version has changed.

    Pickles name this function, so its place and its arguments must stay. Format 2's have no `role`,
    which only a copy needs.
    """
    if version == _version(host):
        return object.__new__(_subclass(host, role, HostEngine(backend)))
    say_unfused(host, f'it was pickled with version {version}. Call accelerate() again')
    return object.__new__(host)


def _version(host: type) -> str:
    """The version of a library. A copy needs none, since each process probes it anew."""
    library = host.__module__.partition('.')[0]
    return str(sys.modules[library].__version__) if known.full_name(host) in known.ALL else ''
