"""The constructor's arguments that fit a checkpoint."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from torch import nn

from ..errors import CheckpointError
from .find import Backbone
from .fit import describe_file
from .locations import load_config
from .resize import square_grid

_ACTIVATIONS: dict[str, dict[str, Any]] = {
    'gelu': dict(type='GELU'),
    **dict.fromkeys(['gelu_new', 'gelu_pytorch_tanh'], dict(type='GELU', approximate='tanh')),
    **dict.fromkeys(['silu', 'swish'], dict(type=nn.SiLU)),
    'relu': dict(type=nn.ReLU),
}


def arguments_of(
    found: Backbone,
    config: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """`Swin`'s arguments for a file, and the names of those that are still unknown.

    They come from its tensors, then from its `config.json`; `overrides` replace any of them.
    """
    values, overrides = asdict(describe_file(found.tensors, found.source)), overrides or {}
    stages = len(values['depths'])
    values = {k: v for k, v in values.items() if None not in (v if isinstance(v, tuple) else [v])}
    values = {**_from_config(config or {}, values, found.source), **values}
    trained = values.pop('pretrained_window_sizes', None)
    is_resized = 'window_size' in overrides or trained != values.get('window_size')
    if values['version'] == 2 and trained and is_resized:
        values['pretrained_window_sizes'] = trained
    if len(set(values.get('window_size', ()))) == 1:
        values['window_size'] = values['window_size'][0]

    patch = values['patch_size']
    values['strides'] = (patch,) + (2,) * (stages - 1)
    matches = [re.match(r'norm(\d+)\.', key) for key in found.tensors]
    normed = sorted({int(match[1]) for match in matches if match})
    values['out_indices'] = tuple(normed if len(normed) > 1 else range(stages))
    needed = ['num_heads', 'window_size', 'mlp_ratio']
    if values['use_abs_pos_embed']:
        needed.append('pretrain_img_size')
        grid = found.pos_grid or square_grid(found.tensors['absolute_pos_embed'].shape[1])
        if grid:
            rows, columns = (patch, patch) if isinstance(patch, int) else patch
            values['pretrain_img_size'] = (grid[0] * rows, grid[1] * columns)
    values.update(overrides)
    return values, [name for name in needed if name not in values]


def with_stated_windows(found: Backbone) -> Backbone:
    """Add the windows that a V2 was trained with, if only the `config.json` beside it says."""
    known = asdict(describe_file(found.tensors, found.source))
    if known['version'] == 1 or None not in known['pretrained_window_sizes']:
        return found
    stated = _windows(load_config(found.source), known).get('pretrained_window_sizes', ())
    return replace(found, stated_windows=stated)


def _from_config(config: Mapping[str, Any], known: dict[str, Any], source: str) -> dict[str, Any]:
    """What tensors do not show: the activation, the norms' epsilon, and V2's windows."""
    config, values = config.get('backbone_config') or config, {}
    if config.get('layer_norm_eps', 1e-5) != 1e-5:
        values['norm_cfg'] = dict(type='LN', eps=config['layer_norm_eps'])
    activation = config.get('hidden_act', 'gelu')
    if activation not in _ACTIVATIONS:
        raise CheckpointError(f'{source} has hidden_act={activation!r}, which we cannot build')
    if activation != 'gelu':
        values['act_cfg'] = _ACTIVATIONS[activation]
    return values if known['version'] == 1 else {**values, **_windows(config, known)}


def _windows(config: Mapping[str, Any], known: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """A V2's `window_size` and `pretrained_window_sizes`, if its config states them."""
    config = config.get('backbone_config') or config

    def shrunk(window: int, image: Any) -> tuple[int, ...]:
        """Each stage's window in a classifier, where it is no larger than the map."""
        side = (image if isinstance(image, int) else min(image)) // known['patch_size']
        return tuple(min(window, side >> i) for i in range(len(known['depths'])))

    # timm has only the model's name, such as swinv2_base_window12to16_192to256.
    named = re.search(r'window(\d+)(?:to(\d+))?_(\d+)(?:to(\d+))?', config.get('architecture', ''))
    if named:
        trained = shrunk(int(named[1]), int(named[3]))
        windows = shrunk(int(named[2] or named[1]), int(named[4] or named[3]))
    elif {'window_size', 'image_size'} <= config.keys():
        windows = shrunk(config['window_size'], config['image_size'])
        stated = config.get('pretrained_window_sizes') or [0] * len(windows)
        trained = tuple(size or window for size, window in zip(stated, windows))
    else:
        return {}
    return dict(window_size=windows, pretrained_window_sizes=trained)
