"""A copy of the authors' block, V1 or V2, for images, volumes or video."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from ...backends import Windows, geometry
from ...backends.geometry import Sides
from ...fusion import AttentionLayers, Drop, Half, Layer, MlpLayers, NotFusable, Residual
from ...fusion.layers import layer
from .. import layout, readers
from ..layout import at, holder
from . import cuts
from .adapter import Copy, State
from .calls import Given
from .cuts import Cut
from .rehearsal import CHECKPOINT_FLAGS

# In a probe, for the mask's value. At -100, all ways to apply a mask give the same.
_WEAK = -2


class Block(Copy):
    def called(self, block: Any) -> Sequence[str]:
        places = layout.of_block(block)
        within = [f'{places.attention}.{name}' for name in ('qkv', 'proj', 'cpb_mlp')]
        paths = (*within, places.expand, places.contract, places.beside, places.after)
        return [path for path in paths if path and at(block, path) is not None]

    def rehearse(self, block: Any, x: Tensor, given: Given) -> Cut:
        extent, masks = self.extent(block, x, given), self._masks(block, given)
        cut = cuts.rehearse(block, x.shape[1:-1], extent, given, masks)
        shape = (
            geometry.volume(geometry.grid(cut.windows)),
            *[geometry.volume(cut.windows.size)] * 2,
        )
        for name, mask in self.calls.with_role('mask', given).items():
            if getattr(mask, 'shape', None) != shape:
                raise NotFusable(f'its {name} is not the usual one')
        return cut

    def still_holds(self, cut: Cut, block: Any, given: Given) -> bool:
        return cuts.still_holds(cut, self._masks(block, given))

    def run(self, block: Any, x: Tensor, given: Given, cut: Cut, state: State) -> Tensor:
        windows, places = cut.windows, layout.of_block(block)
        if windows.table_size:
            self.vouch_for(block, state, windows.size)
        if self.is_probing and windows.masked:
            windows = windows._replace(masked=_WEAK)
        attention = self._attention(at(block, places.attention), x, windows, given)
        expand, contract = _layer(block, places.expand), _layer(block, places.contract)
        mlp = MlpLayers(expand, contract, takes_tokens=x.dim() == 3)
        drop1, drop2 = (_drop_path(block, path) for path in places.drop_paths)
        first = Half(self.norm(block, 'norm1', cut.post_norm), attention, drop1)
        second = Half(self.norm(block, 'norm2', cut.post_norm), mlp, drop2)
        y = x.unflatten(1, windows.extent) if x.dim() == 3 else x
        recompute = any(getattr(block, flag, False) for flag in CHECKPOINT_FLAGS)
        if cut.drops_first and (drop1 or drop2):
            y = self.engine.run_block(
                y, self._drop_first(first), self._drop_first(second), recompute
            )
        elif places.beside is None:
            y = self.engine.run_halves(y, first, second, recompute)
        else:
            beside = cuts.convolved(block.conv_block, block.norm1(y), block.conv_scale)
            y = self.engine.run_half(y, 'attention', first) + beside
            y = self.engine.run_half(y, 'the MLP', second)
        y = y.reshape(x.shape)
        return y if places.after is None else block.norm3(y)

    def _drop_first(self, half: Half) -> Residual:
        """The half with drop-path before its norm, for which there is no step."""

        def read(x: Tensor) -> NoReturn:
            raise NotFusable('drop-path comes before the norm')

        usual = half.as_residual(self.engine.run)
        drop, layers = usual.drop_path or torch.clone, usual.layers
        return usual._replace(layers=lambda x: drop(layers(x)), drop_path=None, read=read)

    def _attention(self, attn: Any, x: Tensor, windows: Windows, given: Given) -> AttentionLayers:
        indices = self.calls.with_role('index', given)
        index = next(iter(indices.values()), None)
        if hasattr(attn, 'cpb_mlp'):
            core = readers.cosine(attn, attn.cpb_mlp, windows, index)
        else:
            heads = attn.relative_position_bias_table.shape[1]
            scale = getattr(attn, 'scale', (x.shape[-1] // heads) ** -0.5)
            if not isinstance(scale, Real):
                raise NotFusable('its scale is not a number')
            core = readers.dot_product(attn, float(scale), windows, index)
        is_read = getattr(attn, 'q_bias', None) is not None or hasattr(attn, 'cpb_mlp')
        qkv = readers.qkv_with_two_biases(attn) if is_read else _layer(attn, 'qkv')
        return AttentionLayers(qkv, core, _layer(attn, 'proj'))

    def _masks(self, block: Any, given: Given) -> Given:
        own = {name: v for name, v in block.named_buffers(recurse=False) if 'mask' in name}
        own.update({n: v for n, v in vars(block).items() if 'mask' in n and torch.is_tensor(v)})
        return {**{f'own {n}': v for n, v in own.items()}, **self.calls.with_role('mask', given)}

    def window(self, block: Any) -> Sides:
        return cuts.nominal(block)[0]

    def extents(self, twin: Any) -> Iterable[Sides]:
        """Two windows along each axis of an image, or one axis of a volume, unless it shrank."""
        whole = self.window(twin)
        size = self.window_size or whole
        doubled = [axis for axis in range(len(size)) if size[axis] == whole[axis]]
        doubled = doubled[: 1 if len(size) == 3 else 2]
        return [tuple(side * (1 + (axis in doubled)) for axis, side in enumerate(size))]

    def probe_sizes(self, twin: Any) -> list[Sides]:
        [extent] = super().probe_sizes(twin)
        x, given = self.calls.bind(*self.call(twin, torch.empty(1, *extent, self.width(twin))))
        seen, meant = self.rehearse(twin, x, given).windows, self._probed(twin, extent)
        if seen.size != meant.size or geometry.is_shifted(seen) != geometry.is_shifted(meant):
            raise NotFusable('it does not cut a small map in the usual way, so it cannot be probed')
        return [extent]

    def call(self, twin: Any, x: Tensor) -> tuple[tuple[Any, ...], Given]:
        windows = self._probed(twin, tuple(x.shape[1:-1]))
        mask = geometry.mask(geometry.regions(windows, 'cpu'), windows.masked, torch.float32)
        if getattr(twin, 'attn_mask', None) is not None:
            twin.attn_mask = mask
        index = geometry.relative_index(self.window(twin), 'cpu')
        given = self.calls.made_up(twin, windows.extent, mask=mask, index=index)
        return (x.flatten(1, -2) if self.takes_tokens else x,), given

    def _probed(self, twin: Any, extent: Sides) -> Windows:
        """The windows of a probe, by the usual rule."""
        whole, shift = cuts.nominal(twin)
        size = self.window_size or whole
        shift = tuple(by * (length > side) for by, length, side in zip(shift, extent, size))
        return Windows(extent, size, shift)

    def host_forward(self, twin: Any, *args: Any, **kwargs: Any) -> Any:
        def weakened(value: Any) -> Any:
            return (value != 0).to(value.dtype) * _WEAK if cuts.is_mask(value) else value

        def hook(_: nn.Module, args: Any, kwargs: Any) -> Any:
            return (args[0], *map(weakened, args[1:])), {k: weakened(v) for k, v in kwargs.items()}

        attn = at(twin, layout.of_block(twin).attention)
        for flag in filter(vars(twin).get, CHECKPOINT_FLAGS):  # the hook is gone when it repeats
            setattr(twin, flag, False)
        with attn.register_forward_pre_hook(hook, with_kwargs=True):
            return super().host_forward(twin, *args, **kwargs)


def _layer(module: Any, path: str) -> Layer:
    bricks = sys.modules.get('mmcv.cnn.bricks')
    return layer(*holder(module, path), *[bricks.Linear] if bricks else [])


def _drop_path(block: Any, path: str | None) -> Drop | None:
    if path is None:
        return None
    module = at(block, path)
    rate = 'drop_prob' if hasattr(module, 'drop_prob') else 'p'
    return readers.drop_path(*holder(block, path), type(module), rate)
