"""What each host's file provides: an adapter for each of that library's classes."""

from __future__ import annotations

import inspect
import sys
from typing import Any

from torch import Tensor, nn

from ..backends import Norm, Patches
from ..backends.geometry import Pair, Sides
from ..fusion import Engine, LeftUnfused, NotFusable, eligibility
from . import layout


class Adapter:
    """Stands in for the `forward` of one of a host's classes.

    A subclass has `forward(self, module, ...)`, with the host's other parameters and its result.
    That raises NotFusable, before it has drawn a random number, if the host's code must run.
    """

    methods: tuple[str, ...] = ()  # the host's other methods that `forward` stands in for
    functions: tuple[str, ...] = ()  # likewise, the functions beside the host's class
    takes_tokens = False  # the host passes (B, H * W, C) and the map's size, and not (B, H, W, C)
    forward: Any

    def __init__(self, host: Any, engine: Engine) -> None:
        self.library: Any = sys.modules.get(host.__module__)
        self.parameters = list(inspect.signature(host.forward).parameters)[1:]
        self.host, self.engine = host, engine
        # Some versions of a library lack some of them.
        self.methods = tuple(name for name in self.methods if hasattr(host, name))
        self.functions = tuple(name for name in self.functions if hasattr(self.library, name))

    def check(self, module: nn.Module, x: Tensor) -> None:
        """Raise NotFusable if the host's code must run on `x`, because some of it is patched."""
        if eligibility.is_patched(self.host, 'forward'):
            raise NotFusable('its forward is patched')
        eligibility.unpatched(module, *self.methods)
        for function in self.functions:
            if eligibility.is_replaced(self.host.__module__, function):
                raise NotFusable(f'{function} is patched')

    def window(self, module: Any) -> Sides:
        """The size of the pieces that the module cuts a map into."""
        raise NotImplementedError

    def width(self, module: Any) -> int:
        """The channels of the map that the module takes."""
        for child in module.children():
            if isinstance(child, nn.LayerNorm):
                return child.normalized_shape[0]
        raise NotFusable(f'{type(module).__name__} has no LayerNorm')

    def prepare(self, twin: nn.Module, module: nn.Module) -> None:
        """Give a probe's copy of the module what else it needs."""

    def probe_sizes(self, twin: Any) -> list[Sides]:
        """The sizes to probe: one that needs padding, one a window high, and one smaller still."""
        *frames, down, across = self.window(twin)
        if frames:  # windows are large, so few of them
            return [(frames[0] + 1, 2, across), (1, down + 1, across + 1), (2, down, across - 1)]
        return [(down + 1, 2 * across + 1), (down, 2 * across), (max(down - 1, 1), across)]

    def arguments(self, twin: Any, x: Tensor) -> tuple[Any, ...]:
        """The arguments by which the host passes a (B, *extent, C) map, for a probe.

        `twin` is the probe's copy of the module, and may be changed to suit the map.
        """
        return (x.flatten(1, 2), tuple(x.shape[1:3])) if self.takes_tokens else (x,)

    def call(self, twin: Any, x: Tensor) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The same, with those that go by name."""
        return self.arguments(twin, x), {}

    def host_forward(self, twin: Any, *args: Any, **kwargs: Any) -> Any:
        """The host's own result, for a probe."""
        return type(twin).forward(twin, *args, **kwargs)


class Merge(Adapter):
    """The authors' merge of 2x2 tokens, as every host but OpenMMLab has it."""

    post_norm = False

    def forward(self, merge: Any, x: Tensor) -> Any:
        if x.dim() == 5:  # a video, frame by frame
            return self.forward(merge, x.flatten(0, 1)).unflatten(0, x.shape[:2])
        return self.engine.run(as_map(x), self.read(merge))

    def read(self, merge: Any) -> Patches:
        norm = eligibility.norm(merge, 'norm', self.post_norm)
        return Patches(norm, eligibility.linear(merge, 'reduction'), (2, 2), channels_last=True)

    def window(self, merge: Any) -> Pair:
        return 2, 2

    def width(self, merge: Any) -> int:
        return merge.reduction.in_features // 4


class MergeV2(Merge):
    post_norm = True


class Stem(Adapter):
    """A convolution that cuts an image into patches, and then a norm."""

    convolutions: tuple[str, ...]  # the names that it may have in the host's module

    def check(self, stem: nn.Module, x: Tensor) -> None:
        if not x.is_cpu:
            raise LeftUnfused("cuDNN's convolution rounds to TF32, and the host's results with it")
        super().check(stem, x)

    def embed(self, stem: Any, image: Tensor, norm: Norm, pads: bool) -> Tensor:
        """(B, channels, H, W) -> (B, H', W', C). A partial patch is padded, or else left out."""
        down, across = self.window(stem)
        linear = eligibility.patch_projection(stem, self._name(stem), (down, across))
        if image.dim() != 4 or image.shape[1] != self.width(stem):
            raise NotFusable('its input has an unusual shape')
        if not pads:
            if image.shape[2] < down or image.shape[3] < across:
                raise NotFusable('its input is smaller than a patch')
            height, width = image.shape[2] // down * down, image.shape[3] // across * across
            image = image[:, :, :height, :width]
        return self.engine.run(image.permute(0, 2, 3, 1), Patches(norm, linear, (down, across)))

    def window(self, stem: Any) -> Pair:
        return self._layer(stem).kernel_size

    def width(self, stem: Any) -> int:
        return self._layer(stem).in_channels

    def probe_sizes(self, stem: Any) -> list[Sides]:
        return super().probe_sizes(stem)[:2]

    def arguments(self, stem: Any, x: Tensor) -> tuple[Any, ...]:
        return (x.permute(0, 3, 1, 2),)

    def _layer(self, stem: Any) -> Any:
        return eligibility.plain(stem, self._name(stem), nn.Conv2d)

    def _name(self, stem: Any) -> str:
        return layout.first(stem, *self.convolutions) or self.convolutions[0]


def as_map(x: Tensor, size: Pair | None = None) -> Tensor:
    """View `x` as (B, H, W, C): it is that already, or (B, H * W, C) with a `size`.

    Any other shape raises NotFusable, so that the host's own code reports it.
    """
    if size is None and x.dim() == 4:
        return x
    if size is not None and x.dim() == 3 and x.shape[1] == size[0] * size[1]:
        return x.unflatten(1, (size[0], size[1]))
    raise NotFusable('its input has an unusual shape')
