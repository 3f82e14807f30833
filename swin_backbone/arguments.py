"""Checking `SwinBackbone`'s arguments, so that a mistake is named when the model is built."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from torch import nn

from .errors import require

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


def refuse_unknown(unknown: Collection[str], known: Collection[str]) -> None:
    complaints = []
    for name in unknown:
        near = difflib.get_close_matches(name, known, n=1)
        ours = _OTHER_SPELLINGS.get(name, near[0] if near else None)
        complaints.append(f'{name!r} (use {ours})' if ours else repr(name))
    if complaints:
        raise TypeError(f'SwinBackbone has no argument {", ".join(complaints)}')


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
    for name, value in values.items():
        if isinstance(value, str):  # 'False' is true
            raise ValueError(f'{name} must be True or False, got the text {value!r}')


def sequence(name: str, values: Any, length: int = 1) -> tuple[Any, ...]:
    """At least `length` entries. Like stock, we ignore those beyond the last stage."""
    if not isinstance(values, Sequence) or isinstance(values, str) or len(values) < length:
        raise ValueError(f'{name} must be a list of at least {length} entries, got {values!r}')
    return tuple(values)


def pair(name: str, value: Any) -> tuple[int, int]:
    sides = tuple(value) if isinstance(value, (list, tuple)) else (value,)
    if len(sides) not in (1, 2):
        raise ValueError(f'{name} must be a number or (height, width), got {value!r}')
    return integer(name, sides[0]), integer(name, sides[-1])


def windows(name: str, value: Any, stages: int, least: int) -> tuple[int, ...]:
    values = (value,) * stages if isinstance(value, Real) else sequence(name, value, stages)
    return tuple(integer(name, size, least, MAX_WINDOW) for size in values[:stages])


def heads(num_heads: Any, widths: Sequence[int]) -> tuple[int, ...]:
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


def pretrained_cfg(pretrained: Any, init_cfg: Any) -> dict[str, Any] | None:
    """`pretrained=` and `init_cfg=` as one `init_cfg`."""
    if pretrained and init_cfg:
        raise ValueError('give pretrained or init_cfg, not both')
    if pretrained is not None:
        init_cfg = dict(type='Pretrained', checkpoint=pretrained)
    if isinstance(init_cfg, (list, tuple)) and len(init_cfg) == 1:
        init_cfg = init_cfg[0]
    if not init_cfg:
        return None
    allowed = {'type', 'checkpoint', 'prefix', 'map_location', '_scope_', '_delete_'}
    if not (isinstance(init_cfg, Mapping) and init_cfg.get('checkpoint')) or {*init_cfg} - allowed:
        raise ValueError(
            "init_cfg must be None or dict(type='Pretrained', checkpoint=FILE), "
            f'with an optional prefix=, got {init_cfg!r}'
        )
    return dict(init_cfg)


def build_norm(cfg: Mapping[str, Any], width: int) -> nn.Module:
    kind, options = _kind_and_options('norm_cfg', cfg)
    if kind not in ('LN', nn.LayerNorm):
        mmcv = require('mmcv.cnn', f'norm_cfg={kind!r}')
        return mmcv.build_norm_layer(dict(type=kind, **options), width)[1]
    trainable = options.pop('requires_grad', True)
    return nn.LayerNorm(width, **options).requires_grad_(trainable)


def build_activation(cfg: Mapping[str, Any]) -> nn.Module:
    kind, options = _kind_and_options('act_cfg', cfg)
    if kind not in ('GELU', nn.GELU):
        mmcv = require('mmcv.cnn', f'act_cfg={kind!r}')
        return mmcv.build_activation_layer(dict(type=kind, **options))
    return nn.GELU(**options)


def _kind_and_options(name: str, cfg: Any) -> tuple[Any, dict[str, Any]]:
    if not isinstance(cfg, Mapping) or 'type' not in cfg:
        raise ValueError(f'{name} must be a dict with a type, got {cfg!r}')
    return cfg['type'], {key: cfg[key] for key in cfg if key not in ('type', '_scope_')}
