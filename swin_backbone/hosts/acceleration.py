"""Finding the Swin in a model, and switching it to our back ends and back."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeVar

from torch import nn

from .. import backends
from ..errors import UsageError
from ..model import Swin
from . import known, probe, switched

Model = TypeVar('Model', bound=nn.Module)


def accelerate(model: Model, *, backend: str = 'auto') -> Model:
    """Speed up, in place, each Swin from transformers, timm, torchvision, mmdet or mmseg.

    Results, parameters and the `state_dict` stay the same. A block that we cannot show to
    compute the same runs its library's code, and one line in the log says why.

    Args:
        model: A Swin, or any module that holds one. It is also what is returned.
        backend: 'auto' takes the fastest that applies. Or name one, such as 'portable'.
    """
    backends.checked_name(backend)
    modules = _modules_of(model, 'accelerate')
    ours = [module for module in modules if isinstance(module, Swin)]
    if not ours and not any(map(known.is_block, modules)):
        raise UsageError(
            f'accelerate found no Swin in this {type(model).__name__}. It knows the Swin and '
            'SwinV2 of transformers, timm and torchvision, and the Swin of MaskFormer, Donut, '
            'mmdet and mmsegmentation.'
        )
    if backend != 'auto':  # our own Swin needs nothing else
        for swin in ours:
            swin.backend = backend
    verdicts: dict[Hashable, str | None] = {}
    for module in known.parts_among(modules):
        if switched.is_buried(module):
            continue
        if cause := _obstacle(module, verdicts):
            switched.say_unfused(switched.host_class(module), cause)
            switched.switch_back(module)
        else:
            switched.switch(module, backend)
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate`, in place. A model that was not accelerated is returned as it is."""
    modules = _modules_of(model, 'restore')
    for module in filter(switched.is_buried, modules):
        raise UsageError(
            f'restore cannot undo a block that has since become a {type(module).__name__}. '
            'Call it before whatever changes the class of a block, such as fully_shard.'
        )
    for module in modules:
        switched.switch_back(module)
    return model


def _modules_of(model: nn.Module, caller: str) -> list[nn.Module]:
    if not isinstance(model, nn.Module):
        remedy = ' Give it its .model.' if hasattr(model, 'model') else ''
        raise UsageError(f'{caller} takes a torch.nn.Module, not a {type(model).__name__}.{remedy}')
    return list(model.modules())


def _obstacle(module: nn.Module, verdicts: dict[Hashable, str | None]) -> str | None:
    """Why a part must keep its host's code, if it must. `verdicts` keeps what probes found."""
    if 'forward' in vars(module):
        return 'its forward is replaced, as by a device_map'
    kind = probe.kind_of(module)
    if kind not in verdicts:
        verdicts[kind] = probe.obstacle(module)
    return verdicts[kind]
