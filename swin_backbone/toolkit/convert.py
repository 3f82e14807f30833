"""`swin-backbone convert`: reading a checkpoint's backbone, and writing it for OpenMMLab."""

from __future__ import annotations

from pathlib import Path

import torch

from .. import checkpoint
from ..checkpoint.fit import GEOMETRY
from ..checkpoint.report import summarise
from ..errors import CheckpointError, UsageError, require
from ..model import Swin
from .overwriting import output_file


def convert(file: str, out: Path, prefix: str | None) -> None:
    """Write the backbone of a checkpoint in any layout to `out`, in OpenMMLab's."""
    if out.suffix not in ('.pth', '.safetensors'):
        raise UsageError(f'{out} must end in .pth or .safetensors')
    if out.exists() and Path(file).exists() and out.samefile(file):
        raise UsageError(f'{out} is the input, which would lose all but its backbone')
    if out.is_dir():
        raise UsageError(f'{out} is a folder')
    saved, backbone = read_backbone(file, prefix)
    tensors = _state_dict(saved, backbone)
    with output_file(out) as partial, partial.open('wb') as stream:
        if out.suffix == '.pth':
            torch.save({'state_dict': tensors}, stream)
        else:
            stream.write(require('safetensors.torch', f'Writing {out}').save(tensors))
    print(f'Wrote {len(tensors)} tensors to {out}')
    if saved.dropped:
        print(f'Left out: {summarise(saved.dropped)}')


def read_backbone(file: str, prefix: str | None) -> tuple[checkpoint.Backbone, Swin]:
    """Return the backbone's tensors in a checkpoint, and a weightless Swin that they fit whole."""
    saved = checkpoint.find_backbone(checkpoint.load(file), file, prefix)
    values, unknown = checkpoint.arguments_of(saved)
    if 'pretrain_img_size' in unknown:  # any grid of that length
        height, width = saved.tensors[checkpoint.STEM].shape[2:]
        values['pretrain_img_size'] = height, width * saved.tensors['absolute_pos_embed'].shape[1]
    try:
        with torch.device('meta'):
            backbone = Swin(**values)
    except ValueError as error:
        raise CheckpointError(f'{saved.source} fits no Swin: {error}') from error
    own = {k: v for k, v in backbone.state_dict().items() if not k.endswith('coords_table')}
    checkpoint.fit(saved, checkpoint.Target(own, backbone._pos_grid))
    return saved, backbone


def _state_dict(saved: checkpoint.Backbone, backbone: Swin) -> dict[str, torch.Tensor]:
    """Return a state_dict that mmdet's Swin loads whole, with every buffer and output norm."""
    tensors = {key: value for key, value in saved.tensors.items() if not key.endswith(GEOMETRY)}
    for name, module in backbone.named_modules():
        if not hasattr(module, 'geometry'):
            continue
        for buffer, value in module.geometry('cpu').items():
            # V2's geometry is written only if the file showed it, and is never a guess.
            if backbone.version == 1 or f'{name}.{buffer}' in saved.tensors:
                tensors[f'{name}.{buffer}'] = value
    dtype = tensors[checkpoint.STEM].dtype
    for i in backbone.out_indices:  # a classifier has only the last; the others are new
        tensors.setdefault(f'norm{i}.weight', torch.ones(backbone.num_features[i], dtype=dtype))
        tensors.setdefault(f'norm{i}.bias', torch.zeros(backbone.num_features[i], dtype=dtype))
    # Copies, since a view would take all of its storage into the file.
    layout = torch.contiguous_format
    return {f'backbone.{key}': x.clone(memory_format=layout) for key, x in tensors.items()}
