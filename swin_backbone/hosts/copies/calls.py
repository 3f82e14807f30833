"""How a parent calls a copy: what each parameter of its `forward` holds, going by its name."""

from __future__ import annotations

import inspect
import re
from numbers import Integral
from typing import Any

from torch import Tensor

from ...backends.geometry import Sides, volume
from ...fusion import NotFusable

_ROLES = {
    'mask': 'mask',
    'index': '^rpi|index',
    'height': '^(h|height)$',
    'width': '^(w|width)$',
    'size': 'size|shape|resolution|dimensions|^hw$',
}
Given = dict[str, Any]  # a call's arguments by name, without the map


class Calls:
    """The parameters of one class's `forward`."""

    def __init__(self, host: Any) -> None:
        first, *others = list(inspect.signature(host.forward).parameters.values())[1:]
        self.names = [parameter.name for parameter in (first, *others)]
        self.defaults = {other.name: other.default for other in others}
        self.roles = {other.name: _role(other.name) for other in others}

    def bind(self, args: tuple[Any, ...], kwargs: Given) -> tuple[Tensor, Given]:
        """The map, and the other arguments. Raises NotFusable for one that we cannot judge."""
        given = {**dict(zip(self.names, args)), **kwargs}
        if len(given) != len(args) + len(kwargs):
            raise NotFusable('it is given too many arguments')
        x = given.pop(self.names[0])
        for name, value in given.items():
            if not self.roles.get(name) and value is not self.defaults.get(name, self):
                raise NotFusable(f'it is given {name}')
        return x, given

    def with_role(self, role: str, given: Given) -> Given:
        return {n: v for n, v in given.items() if self.roles[n] == role and v is not None}

    def extent(self, module: Any, x: Tensor, given: Given) -> Sides:
        """The map's sides. Of (B, tokens, C), an argument or else an attribute tells them."""
        if x.dim() in (4, 5):
            return tuple(x.shape[1:-1])
        told = {self.roles[name]: value for name, value in given.items()}
        for sides in (
            told.get('size'),
            (told.get('height'), told.get('width')),
            (getattr(module, 'H', None), getattr(module, 'W', None)),
            getattr(module, 'input_resolution', None),
        ):
            if isinstance(sides, (tuple, list)) and all(isinstance(s, Integral) for s in sides):
                if x.dim() == 3 and len(sides) in (2, 3) and x.shape[1] == volume(sides):
                    return tuple(map(int, sides))
                break
        raise NotFusable('its input has an unusual shape')

    def made_up(self, twin: Any, extent: Sides, **tensors: Tensor | None) -> Given:
        """Arguments for a map of that extent, as a parent gives them. It also tells the twin."""
        for name, value in dict(H=extent[-2], W=extent[-1], input_resolution=extent).items():
            if hasattr(twin, name) or (name in 'HW' and not self._passes_size()):
                setattr(twin, name, value)
        values = dict(size=extent, height=extent[-2], width=extent[-1], **tensors)
        given = {}
        for name, role in self.roles.items():
            is_needed = self.defaults[name] is inspect.Parameter.empty
            if role in values and (is_needed or role not in tensors):
                given[name] = values[role]
        return given

    def _passes_size(self) -> bool:
        return any(role in ('size', 'height') for role in self.roles.values())


def _role(name: str) -> str | None:
    return next((role for role, words in _ROLES.items() if re.search(words, name.lower())), None)
