"""Finding the Swin and the deformable operators in a model, and switching them to ours and back."""

from __future__ import annotations

import sys
from collections import Counter
from typing import TypeVar

import torch
from torch import nn

from .. import backends, log
from ..backends import selection
from ..errors import UsageError
from ..fusion import Fusable, NotFusable
from ..mmcv_ops import detr_extension
from ..model import Swin
from ..torch_internals import is_sharded
from . import known, switched
from .known import Part
from .patterns import roles
from .stand_in import HostEngine, StandIn

Model = TypeVar('Model', bound=nn.Module)


def accelerate(model: Model, *, backend: str = 'auto') -> Model:
    """Speed up, in place, each Swin and each deformable attention or convolution in a model.

    Results, parameters and the `state_dict` stay the same. One line in the log says what was
    switched. A module whose code we cannot account for runs that code, and another line says why.

    Args:
        model: A Swin, or any module that holds one. It is also what is returned.
        backend: 'auto' takes the fastest that applies. Or name one, such as 'portable'.
    """
    engine = HostEngine(backends.checked_name(backend))
    ours = [module for module in modules_of(model, 'accelerate') if isinstance(module, Swin)]
    parts = switch_all(model, engine)
    if backend != 'auto':  # our own Swin needs nothing else
        for swin in ours:
            swin.backend = backend
    if parts:
        log.announce(f'accelerate: {describe(parts, engine)}')
    return model


def can_accelerate(model: nn.Module) -> bool:
    """Whether the model has a part that `accelerate` would switch."""
    return bool(known.parts_of(model))


def switch_all(model: nn.Module, engine: HostEngine) -> list[Part]:
    """Switch each part of the model, and return them. Raises UsageError if it has none."""
    parts = known.parts_of(model)
    if not (parts or any(isinstance(module, Fusable) for module in model.modules())):
        raise UsageError(_nothing_found(model))
    for module, role in parts:
        if not switched.was_subclassed_again(module):
            switched.switch(module, role, engine)
        if role == roles.DEFORMABLE_ATTENTION:
            _supply_missing_op(module)
    return parts


def describe(parts: list[Part], engine: HostEngine) -> str:
    """What was switched. The parts that will not be fused are reported on the way."""
    counts, refused = Counter(role for _, role in parts), 0
    for module, role in parts:
        cause = _obstacle(module, role, engine)
        if cause is not None:
            engine.report(module, cause, is_partly_fused=False)
            refused += role == roles.BLOCK
    words = []
    if counts[roles.BLOCK]:
        words.append(f'{counts[roles.BLOCK] - refused} of {counts[roles.BLOCK]} blocks')
    for role in (roles.DEFORMABLE_ATTENTION, roles.LAYER, roles.DEFORMABLE_CONV, roles.MASK_HEAD):
        if counts[role] and role == roles.LAYER:
            words[-1] += ' with the layers around'
        elif counts[role]:
            words.append(f'{counts[role]} {role}{"s" if counts[role] > 1 else ""}')
    if refused < len(parts):
        weight = next((x for part in parts for x in part.module.parameters()), torch.empty(0))
        path = selection.likely(engine.backend, weight.device, weight.dtype)
        words.append(f'{path} path on {weight.device}')
    return ', '.join(words)


def restore(model: Model) -> Model:
    """Undo `accelerate`, in place. A model that was not accelerated is returned as it is."""
    modules = modules_of(model, 'restore')
    for module in filter(switched.was_subclassed_again, modules):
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


def _obstacle(module: nn.Module, role: str, engine: HostEngine) -> NotFusable | None:
    """Why a part will run its own code, if that can be told before it is called."""
    if 'forward' in vars(module):
        return NotFusable('its forward is replaced, as by a device_map')
    if switched.was_subclassed_again(module) or any(map(is_sharded, module.modules())):
        return None
    plan = StandIn(switched.host_class(module), role, engine).judge(module)
    return plan.cause if plan is not None and plan.program is None else None


def _supply_missing_op(module: nn.Module) -> None:
    """Give Grounding DINO's file our op where its import of the compiled `_C` has failed."""
    namespace = vars(sys.modules.get(switched.host_class(module).__module__, sys))
    if 'MultiScaleDeformableAttnFunction' in namespace and 'ext_module' not in namespace:
        namespace.setdefault('_C', detr_extension)


def _nothing_found(model: nn.Module) -> str:
    text = f'accelerate found no Swin in this {type(model).__name__}, and no deformable operator. '
    for module in model.modules():
        if 'shift_size' in vars(module) and next(module.children(), None) is not None:
            return text + (
                f'Its {type(module).__name__} has a shift_size, but not both of these: norm1 and '
                'norm2; and a relative_position_bias_table or a relative_coords_table.'
            )
    return text + 'A block has norm1, norm2, a shift_size and a relative_position_bias_table.'
