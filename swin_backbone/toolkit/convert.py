"""A checkpoint's backbone on its own: checking that it is whole, and writing it for stock."""

from __future__ import annotations

import torch
from torch import Tensor

from .. import checkpoint
from ..checkpoint.fit import GEOMETRY
from ..errors import CheckpointError
from ..model import Swin


def check_whole(found: checkpoint.Backbone) -> Swin:
    """The weightless backbone that the file fits. Raises if the file fits none."""
    values, unknown = checkpoint.arguments_of(found)
    if 'pretrain_img_size' in unknown:  # any grid of that length
        patch = found.tensors[checkpoint.STEM].shape[2:]
        values['pretrain_img_size'] = (
            patch[0],
            patch[1] * found.tensors['absolute_pos_embed'].shape[1],
        )
    try:
        with torch.device('meta'):
            backbone = Swin(**values)
    except ValueError as error:
        raise CheckpointError(f'{found.source} fits no Swin: {error}') from error
    own = {
        key: value
        for key, value in backbone.state_dict().items()
        if not key.endswith('coords_table')
    }
    checkpoint.fit(found, checkpoint.Target(own, backbone._pos_grid))
    return backbone


def converted(found: checkpoint.Backbone) -> dict[str, Tensor]:
    """A state_dict that stock loads whole: under 'backbone.', with the index buffers and norms."""
    backbone = check_whole(found)
    tensors = {key: value for key, value in found.tensors.items() if not key.endswith(GEOMETRY)}
    for name, module in backbone.named_modules():
        for buffer, value in module.geometry('cpu').items() if hasattr(module, 'geometry') else ():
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
