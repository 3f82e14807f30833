"""Copies of the authors' merge and stem."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...backends import Patches
from ...backends.geometry import Sides, cut_patches
from ...fusion import LeftUnfused, NotFusable, eligibility
from .. import adapter, layout
from .adapter import Copy, State
from .calls import Given
from .rehearsal import Unsuited, affine, agree, noise, perform

# How a copy may return a (B, *extent, C) map.
_FORMS: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda x: x,
    lambda x: x.flatten(1, -2),
    lambda x: x.movedim(-1, 1),
    lambda x: x.movedim(-1, 1).contiguous(),
)


class _Plan(NamedTuple):
    options: Any  # what distinguishes one step from another
    form: Callable[[Tensor], Tensor]
    sizes: tuple[Any, ...] | None  # what it returns after the map, such as the map's size

    def result(self, x: Tensor) -> Any:
        return self.form(x) if self.sizes is None else (self.form(x), *self.sizes)


class Merge(Copy):
    """A merge of 2x2 tokens: of an image, or of each frame of a video."""

    def obstacle(self, merge: Any) -> NotFusable | None:
        if merge.norm.normalized_shape == (4 * getattr(merge.reduction, 'out_features', 0),):
            return LeftUnfused('it merges along three axes')
        return super().obstacle(merge)

    def rehearse(self, merge: Any, x: Tensor, given: Given) -> _Plan:
        extent, weight, norm = self.extent(merge, x, given), noise(3, 8), affine(2)
        y = noise(1, *extent, 2)

        def reduction(tokens: Tensor) -> Tensor:
            return F.linear(tokens, weight)

        def expected(channels_last: bool, post_norm: bool) -> Tensor:
            tokens = cut_patches(y.flatten(0, -4), (2, 2), channels_last).flatten(3)
            tokens = norm(reduction(tokens)) if post_norm else reduction(norm(tokens))
            return tokens.unflatten(0, y.shape[:-3])

        stand_ins = dict(norm=norm, reduction=reduction)
        result = perform(merge, stand_ins, y.view(1, *x.shape[1:-1], 2), given, dim=2)
        return _plan(result, expected, product((True, False), repeat=2))

    def run(self, merge: Any, x: Tensor, given: Given, plan: _Plan, state: State) -> Any:
        channels_last, post_norm = plan.options
        norm, linear = self.norm(merge, 'norm', post_norm), eligibility.linear(merge, 'reduction')
        y = x.unflatten(1, self.extent(merge, x, given)) if x.dim() == 3 else x
        step = Patches(norm, linear, (2, 2), channels_last)
        return plan.result(self.engine.run(y.flatten(0, -4), step).unflatten(0, y.shape[:-3]))

    def extents(self, twin: Any) -> Iterable[Sides]:
        return (4, 6), (2, 4, 6)

    def window(self, merge: Any) -> Sides:
        return 2, 2

    def width(self, merge: Any) -> int:
        return merge.reduction.in_features // 4


class Stem(Copy, adapter.Stem):
    convolutions = layout.CONVOLUTIONS

    def rehearse(self, stem: Any, x: Tensor, given: Given) -> _Plan:
        if x.dim() != 4:
            raise Unsuited('its input has an unusual shape')
        patch, norm = self.window(stem), affine(2)
        image, weight = noise(1, 1, *x.shape[2:]), noise(2, 1, *patch)

        def convolution(image: Tensor) -> Tensor:
            return F.conv2d(image, weight, stride=patch)

        def expected(pads: bool) -> Tensor:
            below, right = (-length % side * pads for length, side in zip(x.shape[2:], patch))
            return norm(convolution(F.pad(image, (0, right, 0, below))).permute(0, 2, 3, 1))

        stand_ins = {'norm': norm, **dict.fromkeys(self.convolutions, convolution)}
        result = perform(stem, stand_ins, image, given, embed_dim=2)
        return _plan(result, expected, [(True,), (False,)])

    def run(self, stem: Any, x: Tensor, given: Given, plan: _Plan, state: State) -> Any:
        return plan.result(self.embed(stem, x, self.norm(stem, 'norm', True), *plan.options))

    def extents(self, twin: Any) -> Iterable[Sides]:
        down, across = self.window(twin)
        return [(2 * down, 3 * across)]

    def call(self, twin: nn.Module, x: Tensor) -> tuple[tuple[Any, ...], Given]:
        if hasattr(twin, 'img_size'):
            vars(twin)['img_size'] = tuple(x.shape[1:3])
        return (x.permute(0, 3, 1, 2),), {}


def _plan(result: Any, expected: Callable[..., Tensor], candidates: Iterable[Any]) -> _Plan:
    """The plan whose options, of `candidates`, give the result of a rehearsal."""
    out, *sizes = result if isinstance(result, tuple) else (result,)
    numbers = [n for size in sizes for n in (size if isinstance(size, tuple) else [size])]
    if torch.is_tensor(out) and all(type(number) is int for number in numbers):
        for options in candidates:
            right = expected(*options)
            for form in _FORMS:
                if agree(form(right), out) and form(right).is_contiguous() == out.is_contiguous():
                    return _Plan(options, form, tuple(sizes) if isinstance(result, tuple) else None)
    raise NotFusable('its result on a probe differs from ours')
