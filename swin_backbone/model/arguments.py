"""Checking the constructor's arguments, so that a mistake is named when the model is built."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from torch import nn

from ..backends.geometry import Pair
from ..errors import require

# What the authors' code, timm, mmpretrain and transformers call our arguments.
_OTHER_SPELLINGS = {
    'embed_dim': 'embed_dims',
    'ape': 'use_abs_pos_embed',
    'use_absolute_embeddings': 'use_abs_pos_embed',
    'use_checkpoint': 'with_cp',
    'in_chans': 'in_channels',
    'num_channels': 'in_channels',
    'img_size': 'pretrain_img_size',
    'image_size': 'pretrain_img_size',
    'norm_layer': 'norm_cfg',
    'act_layer': 'act_cfg',
    'out_features': 'out_indices',
    'arch': 'embed_dims, depths and num_heads',
}
MAX_WINDOW = 64  # each block holds an M⁴ index: 128 MiB at 64. Released models go up to 32.
# The largest published Swin is 512 wide, and has 42 blocks in one stage and 3 billion parameters.
MAX_EMBED_DIMS, MAX_DEPTH, MAX_STAGES, MAX_PARAMETERS = 4096, 256, 8, 10**10
MAX_CHANNELS, MAX_SIDE = 4096, 16384
_CHANNELS_FIRST_NORMS = re.compile(r'(Sync)?(BN|IN|GN|BatchNorm|InstanceNorm|GroupNorm)(\dd)?$')


def refuse_unknown(owner: str, unknown: Collection[str], known: Collection[str]) -> None:
    """Raise TypeError for any `unknown` argument, and suggest the one that was meant."""
    complaints = []
    for name in unknown:
        near = difflib.get_close_matches(name, known, n=1)
        ours = _OTHER_SPELLINGS.get(name, near[0] if near else None)
        complaints.append(f'{name!r} (use {ours})' if ours else repr(name))
    if complaints:
        raise TypeError(f'{owner} has no argument {", ".join(complaints)}')


def integer(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= (most or int(value)):
        bounds = f'of at least {least}' if most is None else f'from {least} to {most}'
        raise ValueError(f'{name} takes whole numbers {bounds}, got {value!r}')
    return int(value)


def number(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise ValueError(f'{name} must be a number from {least:g} to {most:g}, got {value!r}')
    return float(value)


def flags(**values: Any) -> None:
    """Refuse text where True or False is expected."""
    for name, value in values.items():
        if isinstance(value, str):  # 'False' is true
            raise ValueError(f'{name} must be True or False, got the text {value!r}')


def sequence(name: str, values: Any, length: int = 1) -> tuple[Any, ...]:
    """`values` as a tuple of at least `length`. Like stock, we allow more than there are stages."""
    if not isinstance(values, Sequence) or isinstance(values, str) or len(values) < length:
        raise ValueError(f'{name} must be a list of at least {length} entries, got {values!r}')
    return tuple(values)


def pair(name: str, value: Any) -> tuple[int, int]:
    sides = tuple(value) if isinstance(value, (list, tuple)) else (value,)
    if len(sides) not in (1, 2):
        raise ValueError(f'{name} must be a number or (height, width), got {value!r}')
    return integer(name, sides[0], 1, MAX_SIDE), integer(name, sides[-1], 1, MAX_SIDE)


def windows(name: str, value: Any, stages: int, least: int) -> tuple[int, ...]:
    """One window size for each stage."""
    values = (value,) * stages if isinstance(value, Real) else value
    if not isinstance(values, (list, tuple, range)) or len(values) < stages:
        raise ValueError(
            f'{name} takes one number, or one for each of the {stages} stages, got {value!r}. '
            'Windows are square'
        )
    return tuple(integer(name, size, least, MAX_WINDOW) for size in values[:stages])


def depths(values: Any) -> tuple[int, ...]:
    if len(sequence('depths', values)) > MAX_STAGES:
        raise ValueError(f'depths may list at most {MAX_STAGES} stages, got {len(values)}')
    return tuple(integer('depths', depth, 0, MAX_DEPTH) for depth in values)


def refuse_huge(widths: Sequence[int], depths: Sequence[int], mlp_ratio: float) -> None:
    blocks = sum(depth * (4 + 2 * mlp_ratio) * width**2 for width, depth in zip(widths, depths))
    total = blocks + sum(8 * width**2 for width in widths[:-1])
    if total > MAX_PARAMETERS:
        raise ValueError(
            f'embed_dims={widths[0]}, depths={depths} and mlp_ratio={mlp_ratio} make '
            f'{total / 1e9:.0f} billion parameters, and the limit is {MAX_PARAMETERS // 10**9}'
        )


def heads(num_heads: Any, widths: Sequence[int]) -> tuple[int, ...]:
    """The number of heads for each stage, which must divide its width."""
    counts = sequence('num_heads', num_heads, len(widths))[: len(widths)]
    for stage, (width, count) in enumerate(zip(widths, counts)):
        if width % integer('num_heads', count):
            raise ValueError(
                f'embed_dims={widths[0]} makes stage {stage} {width} wide, '
                f'which num_heads[{stage}]={count} does not divide'
            )
    return counts


def stage_indices(out_indices: Any, stages: int) -> tuple[int, ...]:
    indices = sequence('out_indices', out_indices)
    if not all(isinstance(i, Integral) and 0 <= int(i) < stages for i in indices):
        raise ValueError(f'out_indices must lie in 0 to {stages - 1}, got {out_indices!r}')
    return indices


def output_strides(steps: Sequence[Pair], out_indices: Sequence[int]) -> tuple[int | Pair, ...]:
    """The stride of each map that is returned, from those of the stem and the merges."""
    totals = ([math.prod(axis) for axis in zip(*steps[: i + 1])] for i in sorted(set(out_indices)))
    return tuple(down if down == across else (down, across) for down, across in totals)


def build_norm(cfg: Mapping[str, Any], width: int) -> nn.Module:
    """The norm that `norm_cfg` describes. mmcv is needed only for a name other than 'LN'."""
    kind, options = _kind_and_options('norm_cfg', cfg)
    if _CHANNELS_FIRST_NORMS.search(getattr(kind, '__name__', str(kind))):
        raise ValueError(
            f"norm_cfg must normalise the last axis, as dict(type='LN') does, got {kind!r}"
        )
    if isinstance(kind, str) and kind != 'LN':
        mmcv = require('mmcv.cnn', f'norm_cfg={kind!r}')
        return mmcv.build_norm_layer(dict(type=kind, **options), width)[1]
    trainable, options = options.pop('requires_grad', True), {'eps': 1e-5, **options}
    return (nn.LayerNorm if kind == 'LN' else kind)(width, **options).requires_grad_(trainable)


def build_activation(cfg: Mapping[str, Any]) -> nn.Module:
    """The activation that `act_cfg` describes. mmcv is needed only for a name other than 'GELU'."""
    kind, options = _kind_and_options('act_cfg', cfg)
    if isinstance(kind, str) and kind != 'GELU':
        mmcv = require('mmcv.cnn', f'act_cfg={kind!r}')
        return mmcv.build_activation_layer(dict(type=kind, **options))
    return (nn.GELU if kind == 'GELU' else kind)(**options)


def _kind_and_options(name: str, cfg: Any) -> tuple[Any, dict[str, Any]]:
    if not isinstance(cfg, Mapping) or 'type' not in cfg:
        raise ValueError(f'{name} must be a dict with a type, got {cfg!r}')
    return cfg['type'], {key: cfg[key] for key in cfg if key not in ('type', '_scope_')}
