"""Finding out how a copied block cuts a map of one size, from a rehearsal of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...backends import Windows, geometry, reference
from ...backends.geometry import Sides
from ...fusion import NotFusable
from .. import buffers, layout
from .calls import Given
from .rehearsal import Function, affine, agree, noise, perform


class Cut(NamedTuple):
    """A block's plan."""

    windows: Windows
    post_norm: bool
    drops_first: bool  # drop-path comes before a post-norm, as in mmpretrain
    masks: dict[str, float | None]  # the value of each mask that the block's own may come from


def nominal(block: Any) -> tuple[Sides, Sides]:
    """The window and the shift that the block was built with."""
    path = layout.of_block(block).attention
    parent, attention = layout.holder(block, path)[0], layout.at(block, path)
    size = getattr(attention, 'window_size', getattr(parent, 'window_size', None))
    if size is None:
        raise NotFusable('it has no window_size')
    size = tuple(size) if isinstance(size, Sequence) else (size, size)
    shift = parent.shift_size
    return size, tuple(shift) if isinstance(shift, Sequence) else (shift,) * len(size)


def is_mask(value: Any) -> bool:
    """Of attention's arguments after the windows: its mask, and not its index."""
    return torch.is_tensor(value) and value.is_floating_point()


def convolved(convolutions: Function, normed: Tensor, scale: float) -> Tensor:
    """What HAT adds to attention's result, from and to (B, H, W, C)."""
    return convolutions(normed.permute(0, 3, 1, 2)).permute(0, 2, 3, 1) * scale


def rehearse(block: Any, shape: Sequence[int], extent: Sides, given: Given, masks: Given) -> Cut:
    """The block's cut of a map that it is given as (B, *shape, C). Raises NotFusable.

    `masks` are those that it has or is given, by name.
    """
    places, seen = layout.of_block(block), []

    def attention(tokens: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        seen.append((tokens, *filter(is_mask, (*args, *kwargs.values()))))
        return tokens.flip(1)

    functions = dict(norm1=affine(2), norm2=affine(3), norm3=affine(5), conv_block=affine(7))
    functions.update({places.mlp: affine(-0.5), places.attention: attention})
    functions.update({path: affine(1.5) for path in places.drop_paths if path})
    x = noise(1, *extent, 1).requires_grad_()
    result = perform(block, functions, x.view(1, *shape, 1), given, dim=1)
    if len(seen) != 1 or len(seen[0]) > 2:
        raise NotFusable('it does not call its attention once, with windows and a mask')
    tokens, *mask = seen[0]
    for windows, post_norm in product(_candidates(block, extent), (False, True)):
        if agree(geometry.partition(x if post_norm else functions['norm1'](x), windows), tokens):
            break
    else:
        raise NotFusable('it cuts its windows by a rule that we do not know')
    for drops_first in (False, True)[: 1 + post_norm]:
        right = _expected(block, functions, x, Cut(windows, post_norm, drops_first, {}))
        if agree(right := right.reshape(1, *shape, 1), result):
            break
    if not (agree(right, result) and agree(_slope(right, x), _slope(result, x))):
        raise NotFusable('its result on a probe differs from ours')
    masked = buffers.masked_value(mask[0], windows) if mask else 0
    if masked is None:
        raise NotFusable('its mask is not the usual one')
    sources = {n: m for n, m in masks.items() if mask and m.shape == mask[0].shape}
    values = {name: buffers.masked_value(source, windows) for name, source in sources.items()}
    if None in values.values():
        raise NotFusable('its mask is not the usual one')
    return Cut(windows._replace(masked=masked), post_norm, drops_first, values)


def still_holds(cut: Cut, masks: Given) -> bool:
    return all(buffers.masked_value(masks[n], cut.windows) == v for n, v in cut.masks.items())


def _candidates(block: Any, extent: Sides) -> Iterator[Windows]:
    """The rules that copies follow: a small map may shrink the window, or end the shift."""
    whole, shift = nominal(block)
    if len(whole) != len(extent):
        return
    shrunk = tuple(map(min, extent, whole))
    on_long_axes = tuple(by * (length > side) for by, length, side in zip(shift, extent, whole))
    shifts = dict.fromkeys([shift, on_long_axes, (0,) * len(shift)])
    for size, by, shifts_first in product(dict.fromkeys([whole, shrunk]), shifts, (False, True)):
        if all(0 <= step < side for step, side in zip(by, size)):
            yield Windows(
                extent, size, by, shifts_first, table_size=None if size == whole else whole
            )


def _expected(block: Any, functions: dict[str, Function], x: Tensor, cut: Cut) -> Tensor:
    """What we would compute with the same stand-ins."""
    places = layout.of_block(block)

    def attention(y: Tensor) -> Tensor:
        return geometry.assemble(geometry.partition(y, cut.windows).flip(1), cut.windows)

    def half(y: Tensor, norm: str, layers: Function, drop_path: str | None) -> Tensor:
        drop = functions[drop_path] if drop_path else torch.clone
        if cut.drops_first:
            return reference.residual(y, functions[norm], lambda y: drop(layers(y)), None, True)
        return reference.residual(y, functions[norm], layers, drop, cut.post_norm)

    y = half(x, 'norm1', attention, places.drop_paths[0])
    if places.beside:
        y = y + convolved(functions['conv_block'], functions['norm1'](x), block.conv_scale)
    y = half(y, 'norm2', functions[places.mlp], places.drop_paths[1])
    return functions['norm3'](y) if places.after else y


def _slope(result: Tensor, x: Tensor) -> Any:
    if not result.requires_grad:
        return None
    return torch.autograd.grad(result, x, noise(*result.shape), allow_unused=True)[0]
