"""Finding the Swin in a model, and switching it to our back ends and back."""

from __future__ import annotations

from typing import TypeVar

import torch
from torch import nn

from .. import backends, log
from ..backends import selection
from ..errors import UsageError
from ..fusion import Fusable, NotFusable
from ..model import Swin
from . import known, probe, switched
from .copies.adapter import Copy
from .switched import HostEngine

Model = TypeVar('Model', bound=nn.Module)


def accelerate(model: Model, *, backend: str = 'auto') -> Model:
    """Speed up, in place, each Swin in a model: a library's, or a copy of the authors' code.

    Results, parameters and the `state_dict` stay the same. One line in the log says how many
    blocks were switched. A block that we cannot show to compute the same runs its own code, and
    another line says why.

    Args:
        model: A Swin, or any module that holds one. It is also what is returned.
        backend: 'auto' takes the fastest that applies. Or name one, such as 'portable'.
    """
    engine = HostEngine(backends.checked_name(backend))
    ours = [module for module in modules_of(model, 'accelerate') if isinstance(module, Swin)]
    refused = switch_all(model, engine)
    for module, cause in refused.items():
        engine.leave_to_host(module, cause)
    if backend != 'auto':  # our own Swin needs nothing else
        for swin in ours:
            swin.backend = backend
    if blocks := list(filter(known.is_block, model.modules())):
        fused = [block for block in blocks if block not in refused]
        line = f'accelerate: {len(fused)} of {len(blocks)} blocks'
        log.announce(line + (f', {_path(fused[0], backend)}' if fused else ''))
    return model


def switch_all(model: nn.Module, engine: HostEngine) -> dict[nn.Module, NotFusable]:
    """Switch each part of the model that passes its probe. Returns why the others do not."""
    if not any(isinstance(module, Fusable) or known.is_block(module) for module in model.modules()):
        raise UsageError(
            f'accelerate found no Swin in this {type(model).__name__}. It knows the Swins of '
            'transformers, timm, torchvision and OpenMMLab, and blocks that have the '
            "authors' names: norm1, attn, norm2, mlp and shift_size."
        )
    verdicts: probe.Verdicts = {}
    refused = {}
    for module, role in known.parts_of(model):
        if switched.is_buried(module):
            continue
        if cause := _obstacle(module, role, engine, verdicts):
            refused[module] = cause
            switched.switch_back(module)
        else:
            switched.switch(module, role, engine)
    return refused


def restore(model: Model) -> Model:
    """Undo `accelerate`, in place. A model that was not accelerated is returned as it is."""
    modules = modules_of(model, 'restore')
    for module in filter(switched.is_buried, modules):
        raise UsageError(
            f'restore cannot undo a block that has since become a {type(module).__name__}. '
            'Call it before whatever changes the class of a block, such as fully_shard.'
        )
    for module in modules:
        switched.switch_back(module)
    return model


def modules_of(model: nn.Module, caller: str) -> list[nn.Module]:
    """The modules of what the user gave to `caller`. Raises UsageError if that is no module."""
    if not isinstance(model, nn.Module):
        remedy = ' Give it its .model.' if hasattr(model, 'model') else ''
        raise UsageError(f'{caller} takes a torch.nn.Module, not a {type(model).__name__}.{remedy}')
    return list(model.modules())


def _obstacle(
    module: nn.Module, role: str, engine: HostEngine, verdicts: probe.Verdicts
) -> NotFusable | None:
    """Why a part must keep its host's code, if it must. `verdicts` keeps what probes found."""
    if 'forward' in vars(module):
        return NotFusable('its forward is replaced, as by a device_map')
    try:
        adapter = switched.adapter_for(switched.host_class(module), role, engine)
    except NotFusable as cause:
        return cause
    except Exception as error:  # a version of the host that we do not know may lack anything
        return probe.failure(error)
    return (
        adapter.obstacle(module)
        if isinstance(adapter, Copy)
        else probe.shared(module, adapter, verdicts)
    )


def _path(block: nn.Module, backend: str) -> str:
    """The path that the block takes where its weights are now."""
    weight = next(block.parameters(), torch.empty(0))
    return f'{selection.likely(backend, weight.device, weight.dtype)} path on {weight.device}'
