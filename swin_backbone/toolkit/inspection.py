"""What `inspect` prints: the config that fits a checkpoint, or the cost of a config's stages."""

from __future__ import annotations

import inspect
from collections.abc import Iterator

import torch
from torch.utils.flop_counter import FlopCounterMode

from .. import checkpoint
from ..checkpoint.report import summarise
from ..openmmlab import SwinBackbone
from .config.load import build_backbone
from .convert import read_backbone
from .runs.opening import load_config
from .tables import table_text

_ALWAYS_SHOWN = ('embed_dims', 'depths', 'num_heads', 'window_size')


def checkpoint_lines(file: str, prefix: str | None) -> Iterator[str]:
    """Describe a checkpoint in Python, to paste into a config's `model = dict(...)`."""
    saved, backbone = read_backbone(file, prefix)
    values, unknown = checkpoint.arguments_of(saved)
    parameters = sum(p.numel() for p in backbone.parameters())
    dtype = str(saved.tensors[checkpoint.STEM].dtype).removeprefix('torch.')
    where = f', under {saved.prefix!r}' if saved.prefix else ''
    size = f'{parameters / 1e6:.1f} M parameters, {dtype}'
    yield f'# Swin V{backbone.version} in {saved.family} layout{where}: {size}'
    if saved.dropped:
        yield f'# Also in the file: {summarise(saved.dropped)}'

    defaults = inspect.signature(SwinBackbone).parameters
    prefix_argument = '' if prefix is None else f', prefix={prefix!r}'
    yield "backbone=dict(\n    _delete_=True,\n    type='swin_backbone.SwinBackbone',"
    for name, value in values.items():
        if name in _ALWAYS_SHOWN or value != defaults[name].default:
            yield f'    {name}={value!r},'
    for name in unknown:
        yield f"    # {name}: the file does not reveal it. Take it from the model's name or config."
    yield f"    init_cfg=dict(type='Pretrained', checkpoint={file!r}{prefix_argument}),\n),"
    yield f'neck=dict(in_channels={[backbone.num_features[i] for i in backbone.out_indices]}),'


def config_lines(file: str, options: dict | None, size: tuple[int, int]) -> Iterator[str]:
    """List each stage's output, parameters and multiply-adds on an image of (height, width)."""
    cfg = load_config(file, options, training=False)
    with torch.device('meta'):  # shapes and counts need no memory, however large the image
        backbone = build_backbone(cfg).eval()
        x = torch.empty(1, backbone.patch_embed.projection.in_channels, *size)
    parts = {'stem': [backbone.patch_embed]}
    for i in range(max(backbone.out_indices) + 1):
        merges = [backbone.stages[i - 1].downsample] if i else []
        parts[f'stage {i}'] = [*merges, *backbone.stages[i].blocks]

    rows, total = [], 0.0
    for name, modules in parts.items():
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            x = torch.nn.Sequential(*modules)(x)
        cost = counter.get_total_flops() / 2e9
        total += cost
        count = sum(p.numel() for module in modules for p in module.parameters())
        shape = f'{x.shape[3]} x {x.shape[1]} x {x.shape[2]}'
        rows.append([name, shape, f'{count:,}', f'{cost:.2f}'])
    rows.append(['all', '', f'{sum(p.numel() for p in backbone.parameters()):,}', f'{total:.2f}'])
    yield table_text(['', 'C x H x W', 'parameters', 'G multiply-adds'], rows)
    yield 'A stage includes the merge before it. The total also has the output norms.'
