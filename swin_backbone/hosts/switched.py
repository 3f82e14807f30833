"""A host's module is switched by giving that one object a subclass of its class.

A `forward` stored on the object would go on pointing at it from DataParallel's replicas. With a
subclass, the object's attributes stay as they are, and every copy computes with its own weights.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from torch import nn

from . import compiling, instance_masks
from .patterns import roles
from .stand_in import HostEngine, StandIn, say_unfused
from .tracing.trace import OUR_SUBCLASSES


def host_class(module: nn.Module) -> type:
    """The class that the module had before it was switched."""
    return OUR_SUBCLASSES.get(type(module), type(module))


def is_switched(module: nn.Module) -> bool:
    return isinstance(module, tuple(OUR_SUBCLASSES))


def was_subclassed_again(module: nn.Module) -> bool:
    """Whether someone else has put a subclass over ours."""
    return is_switched(module) and type(module) not in OUR_SUBCLASSES


def switch(module: nn.Module, role: str, engine: HostEngine) -> None:
    module.__class__ = _subclass(host_class(module), role, engine)
    compiling.modules[id(module)] = module


def switch_back(module: nn.Module) -> None:
    if type(module) in OUR_SUBCLASSES:
        module.__class__ = host_class(module)


@lru_cache(maxsize=None, typed=True)  # noqa: UP033
def _subclass(host: Any, role: str, engine: HostEngine) -> Any:
    """The subclass of `host` whose `forward` runs on `engine` whenever it can."""
    stand_in = StandIn(host, role, engine)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return stand_in.forward(self, args, kwargs)

    def reduce(self: Any, protocol: int) -> Any:
        return _rebuild, (host, engine.backend, '', role), nn.Module.__getstate__(self)

    def prepare_scriptable(self: Any) -> Any:
        say_unfused(host, 'torch.jit.script has been called, which undoes accelerate()')
        switch_back(self)
        return self

    members: dict[str, Any] = dict(__reduce_ex__=reduce, __prepare_scriptable__=prepare_scriptable)
    if role == roles.MASK_HEAD:
        members[instance_masks.METHOD] = lambda *args, **kwargs: stand_in.instances(*args, **kwargs)
    else:
        members['forward'] = forward
    # Under the host's name, by which FSDP's policies and `device_map` look for blocks.
    subclass = type(host)(host.__name__, (host,), dict(members, __module__=__name__))
    OUR_SUBCLASSES[subclass] = host
    return subclass


def _rebuild(host: type, backend: str, version: str, role: str = '') -> Any:
    """An empty, switched module for a pickle to fill.

    Pickles name this function, so its place and its arguments must stay. The library's `version`
    does not matter, since each process traces anew. Format 2's have no `role`.
    """
    if not role:
        role = roles.MERGE if 'Merging' in host.__name__ else roles.BLOCK
        role = roles.STEM if host.__name__ in ('PatchEmbed', 'Sequential') else role
    module = object.__new__(_subclass(host, role, HostEngine(backend)))
    compiling.modules[id(module)] = module
    return module
