"""A backbone on its own, as a config or a checkpoint describes it."""

from __future__ import annotations

import re
from dataclasses import asdict
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor

from . import checkpoint
from .backbone import SwinBackbone
from .checkpoint.fit import GEOMETRY, describe_file
from .checkpoint.resize import square_grid
from .config_tree import swin_arguments
from .errors import CheckpointError, UsageError


def from_config(cfg: Config, **overrides: Any) -> SwinBackbone:
    try:
        return SwinBackbone(**{**swin_arguments(cfg), **overrides})
    except (TypeError, ValueError) as error:
        raise UsageError(f'the backbone of {cfg.filename} cannot be built: {error}') from error


def arguments_of(found: checkpoint.Backbone) -> tuple[dict[str, Any], list[str]]:
    """The arguments that fit a file, and the names of those that it does not reveal."""
    values = asdict(describe_file(found.tensors, found.source))
    stages = len(values['depths'])
    trained = values['pretrained_window_sizes']
    if values['version'] == 1 or (None not in trained and trained == values['window_size']):
        del values['pretrained_window_sizes']
    unknown = [k for k, v in values.items() if v is None or (isinstance(v, tuple) and None in v)]
    values = {key: value for key, value in values.items() if key not in unknown}
    if len(set(values.get('window_size', ()))) == 1:
        values['window_size'] = values['window_size'][0]

    patch = values['patch_size']
    values['strides'] = (patch,) + (2,) * (stages - 1)
    normed = sorted({int(m[1]) for key in found.tensors if (m := re.match(r'norm(\d+)\.', key))})
    values['out_indices'] = tuple(normed if len(normed) > 1 else range(stages))
    if values['use_abs_pos_embed']:
        grid = found.pos_grid or square_grid(found.tensors['absolute_pos_embed'].shape[1])
        if grid is None:
            unknown.append('pretrain_img_size')
        else:
            rows, columns = (patch, patch) if isinstance(patch, int) else patch
            values['pretrain_img_size'] = (grid[0] * rows, grid[1] * columns)
    return values, unknown


def check_whole(found: checkpoint.Backbone) -> SwinBackbone:
    """The weightless backbone that the file fits. Raises if the file fits none."""
    values, unknown = arguments_of(found)
    if 'pretrain_img_size' in unknown:  # any grid of that length
        patch = found.tensors[checkpoint.STEM].shape[2:]
        values['pretrain_img_size'] = (
            patch[0],
            patch[1] * found.tensors['absolute_pos_embed'].shape[1],
        )
    try:
        with torch.device('meta'):
            backbone = SwinBackbone(**values)
    except ValueError as error:
        raise CheckpointError(f'{found.source} fits no SwinBackbone: {error}') from error
    own = {
        key: value
        for key, value in backbone.state_dict().items()
        if not key.endswith('coords_table')
    }
    checkpoint.fit(found, own, backbone._pos_grid, partial=False)
    return backbone


def converted(found: checkpoint.Backbone) -> dict[str, Tensor]:
    """A state_dict that stock loads whole: under 'backbone.', with the index buffers and norms."""
    backbone = check_whole(found)
    tensors = {key: value for key, value in found.tensors.items() if not key.endswith(GEOMETRY)}
    for name, module in backbone.named_modules():
        for buffer, value in module.geometry().items() if hasattr(module, 'geometry') else ():
            # V2's geometry is written only if the file showed it, and is never a guess.
            if backbone.version == 1 or f'{name}.{buffer}' in found.tensors:
                tensors[f'{name}.{buffer}'] = value
    dtype = tensors[checkpoint.STEM].dtype
    for i in backbone.out_indices:  # a classifier has only the last; the others start as usual
        tensors.setdefault(f'norm{i}.weight', torch.ones(backbone.num_features[i], dtype=dtype))
        tensors.setdefault(f'norm{i}.bias', torch.zeros(backbone.num_features[i], dtype=dtype))
    # Copies, since a view would take all of its storage into the file.
    return {
        f'backbone.{key}': value.clone(memory_format=torch.contiguous_format)
        for key, value in tensors.items()
    }
