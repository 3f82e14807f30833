"""What happens when traced code calls a submodule, directly or through a checkpoint."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ...fusion import NotFusable
from ...torch_internals import CALL_METHOD, autocast_dtype, has_hooks, is_torchs_own
from .graph import Node
from .objects import ObjectHandler, module_attribute
from .proxy import TraceError, handler_of
from .tensors import TensorHandler, new_tensor

if TYPE_CHECKING:
    from .trace import Trace


def call(trace: Trace, proxy: Any, *args: Any, **kwargs: Any) -> Any:
    """Trace a submodule's `forward`. A linear layer that we cannot follow is left to be called."""
    module: ObjectHandler = handler_of(proxy)
    if not is_torchs_own(trace.class_attribute(module.kind(), CALL_METHOD)):
        trace.refuse(f'calls {module.name}, whose way of being called is patched')
    if module.kind().__name__ == 'FullyShardedDataParallel':
        trace.refuse(f'calls {module.name}, which FSDP shards by itself')
    is_hooked = trace.guards.value(module.place, _is_hooked)
    if len(args) != 1 or kwargs or not _is_like_linear(module.real):
        if is_hooked:
            trace.refuse(f'calls {module.name}, which has a hook')
        return proxy.forward(*args, **kwargs)
    if is_hooked:
        return _leave_to_be_called(trace, module, args[0], 'has a hook')
    if not isinstance(module.real, nn.Linear):
        kind = module.kind()
        return _leave_to_be_called(
            trace, module, args[0], f'is a {kind.__module__}.{kind.__name__}'
        )
    if module.name in trace.unfollowed:
        return _leave_to_be_called(trace, module, args[0], trace.unfollowed[module.name])
    try:
        return proxy.forward(*args)
    except NotFusable as cause:
        if not isinstance(cause, TraceError):
            trace.newly_unfollowed = module.name, f'is changed: {cause}'
        raise


def _is_hooked(module: nn.Module, _: None) -> bool:
    return has_hooks(module)


def _is_like_linear(module: nn.Module) -> bool:
    sizes = (module_attribute(module, name) for name in ('in_features', 'out_features'))
    return all(type(size) is int for size in sizes)


def _leave_to_be_called(trace: Trace, module: ObjectHandler, x: Any, cause: str) -> Any:
    """The proxy of the layer's result, which is taken to be shaped as `nn.Linear`'s."""
    given: TensorHandler = handler_of(x)
    source, outputs = (
        trace.operand(given),
        trace.guards.value(module.place, module_attribute, 'out_features'),
    )
    given.memory.owner = given.memory.owner or f'the input of {module.name}'
    layer = Node('input', (module.place,), (), source.dtype, source.device)
    dtype = autocast_dtype(source.device.type) or source.dtype
    shape = (*source.shape[:-1], outputs)
    node = Node('call', (layer, source), shape, dtype, source.device, torch.is_grad_enabled())
    node.origin = f'{module.name} {cause}'
    return new_tensor(trace, node, f'the result of {module.name}')


def checkpoint(
    trace: Trace, function: Any, *args: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> Any:
    """Trace the function. What replaces the call will keep only its inputs, too."""
    if kwargs.keys() & {'preserve_rng_state', 'context_fn', 'determinism_check', 'debug'}:
        trace.refuse('calls checkpoint with options')
    if use_reentrant is not False and torch.is_grad_enabled():
        tensors = [x for x in args if isinstance(handler_of(x), TensorHandler)]
        if not any(x.requires_grad for x in tensors):  # its weights then get no gradient
            trace.refuse('calls checkpoint on tensors that need no gradient')
    trace.is_checkpointed = True
    trace.checkpoint_depth += 1
    try:
        return function(*args, **kwargs)
    finally:
        trace.checkpoint_depth -= 1
