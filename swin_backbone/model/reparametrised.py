"""Weights that torch computes from other tensors: parametrisations, pruning and weight norm."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Computed(NamedTuple):
    """One such weight, and the way back from a value to what is stored."""

    name: str  # as the layer's attribute, such as 'weight'
    value: Tensor
    stored: tuple[str, ...]  # the names of the parameters that it is computed from
    inverse: Callable[[Tensor], tuple[Tensor, ...]]  # a value -> those parameters


def computed_tensors(module: nn.Module) -> Iterator[Computed]:
    """The module's own tensors that are computed, without those of its submodules."""
    for name, chain in getattr(module, 'parametrizations', {}).items():
        originals = (
            f'parametrizations.{name}.{n}' for n, _ in chain.named_parameters(recurse=False)
        )
        yield Computed(name, getattr(module, name), tuple(originals), partial(_invert, chain))
    own = dict(module.named_parameters(recurse=False))
    for name in ('weight', 'bias'):
        if f'{name}_orig' in own:  # prune, and the older spectral_norm
            yield Computed(name, own[f'{name}_orig'], (f'{name}_orig',), lambda value: (value,))
        elif f'{name}_g' in own and f'{name}_v' in own:  # the older weight_norm
            stored = (f'{name}_g', f'{name}_v')
            yield Computed(name, own[stored[1]], stored, partial(_split_norm, own[stored[0]].shape))


def _invert(chain: Any, value: Any) -> tuple[Tensor, ...]:
    """The originals from which a chain of parametrisations makes `value`.

    As when torch registers one, a parametrisation without a right inverse passes the value on.
    """
    value = value.to(next(chain.parameters(recurse=False)))
    with torch.no_grad():
        for parametrisation in reversed(chain):
            if hasattr(parametrisation, 'right_inverse'):
                value = parametrisation.right_inverse(value)
    return (value,) if isinstance(value, Tensor) else tuple(value)


def _split_norm(shape: torch.Size, value: Tensor) -> tuple[Tensor, Tensor]:
    return value.square().sum_to_size(shape).sqrt(), value
