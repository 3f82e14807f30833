"""Taking a checkpoint's tensors to one Swin, whatever its user has wrapped around its layers."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .. import checkpoint, log
from ..errors import CheckpointError
from ..torch_internals import state_dict_key
from .reparametrised import Computed, computed_tensors
from .window_attention import WindowAttention


def mark_originals(swin: nn.Module) -> None:
    """Mark every module as ours, so that within a later wrapper it is told from an adapter."""
    for module in swin.modules():
        vars(module)['_is_original'] = True


def own_parameters(swin: nn.Module) -> set[nn.Parameter]:
    """The parameters that every Swin has, without those of adapters that a user has added."""
    parameters = {state_dict_key(name): p for name, p in swin.named_parameters()}
    computed = _computed(swin, ())
    stored = {key: _stored_keys(key, tensor) for key, tensor in computed.items()}
    tensors = {**parameters, **{key: tensor.value for key, tensor in computed.items()}}
    keys = checkpoint.standard_names(tensors, _originals(swin)).values()
    return {parameters[name] for key in keys for name in stored.get(key, [key])}


def load_backbone(swin: Any, found: checkpoint.Backbone) -> None:
    """Fit a checkpoint's backbone to the model and load it, or raise CheckpointError."""
    swin._fill_if_empty()
    nn.Module.load_state_dict(swin, {**swin.state_dict(), **_fit(swin, found, must_fit=True)})


def adapted(
    swin: Any, given: Mapping[str, Any], must_fit: bool, source: str = 'the state_dict'
) -> Mapping[str, Any]:
    """`given` under the keys and in the shapes that the model's layers expect.

    Unless it `must_fit`, missing and unexpected keys are left for torch to return.
    """
    own, geometry = swin.state_dict(), _geometry(swin)
    has_stem = any(key.endswith(tuple(checkpoint.STEMS)) for key in given)
    is_whole = own.keys() - geometry.keys() <= given.keys()
    if _agree(given, own, geometry) and (is_whole or not (must_fit and has_stem)):
        return _like(
            given, {**given, **{k: v for k, v in geometry.items() if has_stem or k in given}}
        )
    try:
        found = checkpoint.find_backbone(given, source)
    except CheckpointError:
        if must_fit and has_stem:
            raise
        return given

    fitted = _fit(swin, found, must_fit)
    # What the model has no place for stays, so that torch calls it unexpected. Of a foreign
    # file's keys, such as a classifier's head, the report has spoken.
    placed = checkpoint.standard_names(own).keys() | _computed(swin, found.tensors).keys()
    rest = {key: value for key, value in found.tensors.items() if key not in placed}
    rest.update(
        {k: given[k] for k in given.keys() & found.dropped if k in own or checkpoint.STEM in given}
    )
    rest = {k: v for k, v in rest.items() if k not in own or v.shape == own[k].shape}
    return _like(given, {**rest, **fitted})


def _fit(swin: Any, found: checkpoint.Backbone, must_fit: bool) -> dict[str, Tensor]:
    """The file's tensors under the model's keys. The report goes to the log."""
    computed = _computed(swin, found.tensors)
    own = {**swin.state_dict(), **_geometry(swin)}
    for key, tensor in computed.items():
        own = {name: value for name, value in own.items() if name not in _stored_keys(key, tensor)}
        own[key] = tensor.value
    target = checkpoint.Target(own, swin._pos_grid, _originals(swin), type(swin).__name__)
    fitted, report = checkpoint.fit(found, target, swin.allow_partial_load, must_fit)
    (log.warning if report.cautions else log.info)(str(report))
    for key in computed.keys() & fitted.keys():
        values = computed[key].inverse(fitted.pop(key))
        fitted.update(zip(_stored_keys(key, computed[key]), values))
    return fitted


def _agree(given: Mapping[str, Any], own: Mapping[str, Any], geometry: Mapping[str, Any]) -> bool:
    """Whether all that is given is the model's own, in its shape."""

    def agrees(key: str) -> bool:
        if key not in own or getattr(given[key], 'shape', None) != getattr(own[key], 'shape', None):
            return False
        if key.endswith('relative_coords_table'):  # depends on pretrained_window_sizes too
            return given[key].is_meta or torch.allclose(
                given[key].float().cpu(), geometry[key], atol=1e-2
            )
        return True

    return all(map(agrees, given))


def _like(given: Mapping[str, Any], tensors: dict[str, Any]) -> Mapping[str, Any]:
    """`tensors`, with the versions that torch keeps beside `given`. Quantised layers read them."""
    result: Any = OrderedDict(tensors)
    vars(result).update(getattr(given, '__dict__', {}))
    return result


def _geometry(swin: nn.Module) -> dict[str, Tensor]:
    """The right value of each of attention's buffers, by key."""
    return {
        state_dict_key(f'{name}.{buffer}'): value
        for name, module in swin.named_modules()
        if isinstance(module, WindowAttention)
        for buffer, value in module.geometry('cpu').items()
    }


def _computed(swin: nn.Module, given: Collection[str]) -> dict[str, Computed]:
    """The model's computed weights by key, but for those whose stored parameters are `given`."""
    found = {
        state_dict_key(f'{name}.{tensor.name}'.lstrip('.')): tensor
        for name, module in swin.named_modules()
        for tensor in computed_tensors(module)
    }
    return {key: t for key, t in found.items() if _stored_keys(key, t)[0] not in given}


def _stored_keys(key: str, tensor: Computed) -> list[str]:
    return [key.removesuffix(tensor.name) + stored for stored in tensor.stored]


def _originals(swin: nn.Module) -> set[str]:
    modules = swin.named_modules()
    return {state_dict_key(name) for name, module in modules if hasattr(module, '_is_original')}
