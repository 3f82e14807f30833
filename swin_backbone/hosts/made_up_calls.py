"""Small calls that a block, a merge or a stem is likely to take, before it has had a real one.

They serve the probe, and let `accelerate` say at once what it will not fuse. What each parameter
holds is told from its name. A wrong guess does no harm, since each real call is traced as it is.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import nn

from ..backends import Windows, geometry
from ..backends.geometry import Sides
from ..torch_internals import MEMBER_KEYS, special_kind
from .patterns import roles
from .tracing.objects import module_attribute

_PARAMETERS = {
    'mask': 'mask',
    'index': '^rpi|index',
    'height': '^(h|height)$',
    'width': '^(w|width)$',
    'extent': 'size|shape|resolution|dimensions|^hw$',
}


def made_up_calls(host: type, role: str, module: nn.Module) -> Iterator[tuple[Any, ...]]:
    """Yield (module, args, kwargs). The module is a shallow copy, which has been told the size."""
    weights = list(module.parameters())
    forward = inspect.getattr_static(host, 'forward')
    if (
        type(forward) is not FunctionType
        or not weights
        or any(x.is_meta or special_kind(x) for x in weights)
    ):
        return
    like: dict[str, Any] = dict(device=weights[0].device, dtype=weights[0].dtype)
    for shape, windows in _inputs(role, module):
        twin = _told_the_size(module, windows, like)
        x = torch.empty((), **like).expand(shape).requires_grad_(weights[0].is_floating_point())
        yield twin, (x,), _other_arguments(forward, windows, like)


def _inputs(role: str, module: nn.Module) -> Iterator[tuple[Sides, Windows]]:
    """The shapes that the map may have, and its windows."""
    parts = list(module.modules())
    if role == roles.STEM:
        for conv in (part for part in parts if isinstance(part, nn.Conv2d)):
            extent = 2 * conv.kernel_size[0], 3 * conv.kernel_size[1]
            yield (2, conv.in_channels, *extent), Windows(extent, (1, 1), (0, 0))
        return
    norms = [part.normalized_shape[0] for part in parts if isinstance(part, nn.LayerNorm)]
    if role == roles.MERGE:
        widths = [getattr(module.reduction, 'in_features', 4) // 4]
        cuts = [
            Windows(extent, (1,) * len(extent), (0,) * len(extent))
            for extent in ((4, 6), (2, 4, 6))
        ]
    else:
        widths, cuts = norms[:1], list(_windows_of(parts))
    for width in widths:
        for windows in cuts:
            yield (2, *windows.extent, width), windows
            yield (2, geometry.volume(windows.extent), width), windows


def _windows_of(parts: Sequence[nn.Module]) -> Iterator[Windows]:
    """A map of two windows along each axis of an image, or along one of a volume."""
    size, shift = (_setting(parts, name) for name in ('window_size', 'shift_size'))
    if size is not None and shift is not None:
        size = size * 2 if len(size) == 1 else size
        shift = shift * len(size) if len(shift) == 1 else shift
        if len(size) == 2:
            yield Windows((2 * size[0], 2 * size[1]), size, shift)
        else:
            yield Windows((2 * size[0], *size[1:]), size, (shift[0], 0, 0))


def _setting(parts: Sequence[nn.Module], name: str) -> Sides | None:
    for part in parts:
        value = vars(part).get(name)
        values = tuple(value) if isinstance(value, (tuple, list)) else (value,)
        if all(type(number) is int for number in values):
            return values
    return None


def _told_the_size(module: nn.Module, windows: Windows, like: dict[str, Any]) -> nn.Module:
    twin: nn.Module = object.__new__(type(module))
    attributes = vars(twin)
    attributes.update(vars(module))
    attributes.update({key: dict(attributes[key]) for key in MEMBER_KEYS})
    attributes.update(H=windows.extent[-2], W=windows.extent[-1])
    for name in attributes.keys() & {'input_resolution', 'img_size'}:
        attributes[name] = windows.extent
    if torch.is_tensor(module_attribute(module, 'attn_mask')):
        attributes['attn_mask'] = _mask(windows, like)
    return twin


def _other_arguments(forward: FunctionType, windows: Windows, like: Any) -> dict[str, Any]:
    extent = windows.extent
    values = dict(extent=extent, height=extent[-2], width=extent[-1], mask=_mask(windows, like))
    values['index'] = geometry.relative_index(windows.size, like['device'])
    given: dict[str, Any] = {}
    for parameter in list(inspect.signature(forward).parameters.values())[2:]:
        name, is_needed = parameter.name, parameter.default is parameter.empty
        for meaning, words in _PARAMETERS.items():
            if re.search(words, name.lower()) and (is_needed or meaning not in ('mask', 'index')):
                given.setdefault(name, values[meaning])
    return given


def _mask(windows: Windows, like: dict[str, Any]) -> torch.Tensor:
    return geometry.mask(geometry.regions(windows, like['device']), -100, like['dtype'])
