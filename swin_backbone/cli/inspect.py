"""Say what a checkpoint is and print its config; or list a config's stages and their cost."""

from __future__ import annotations

import argparse
import inspect
from collections.abc import Iterator
from typing import Any

from ..errors import UsageError
from .options import add_cfg_options, positive

EXAMPLE = 'swin-backbone inspect hf-hub:microsoft/swin-tiny-patch4-window7-224'
_ALWAYS_SHOWN = ('embed_dims', 'depths', 'num_heads', 'window_size')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'file', help='a checkpoint (path, URL or hf-hub:OWNER/NAME) or a .py config'
    )
    parser.add_argument('--prefix', help='which backbone, if the checkpoint has several')
    parser.add_argument(
        '--size', nargs=2, type=positive, metavar=('H', 'W'), help='for a config (default: 224 224)'
    )
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.file.endswith('.py'):
        lines = _config_lines(args.file, args.cfg_options, args.size or (224, 224))
    elif args.size or args.cfg_options:
        raise UsageError(f'--size and --cfg-options apply to a .py config, not to {args.file}')
    else:
        lines = _checkpoint_lines(args.file, args.prefix)
    print('\n'.join(lines))


def _checkpoint_lines(file: str, prefix: str | None) -> Iterator[str]:
    """Python, to paste into `model = dict(...)`."""
    from .. import checkpoint
    from ..checkpoint.report import summarise
    from ..openmmlab import SwinBackbone
    from ..toolkit.convert import check_whole

    found = checkpoint.find_backbone(checkpoint.load(file), file, prefix)
    backbone, (values, unknown) = check_whole(found), checkpoint.arguments_of(found)
    parameters = sum(p.numel() for p in backbone.parameters())
    dtype = str(found.tensors[checkpoint.STEM].dtype).removeprefix('torch.')
    place = f', under {found.prefix!r}' if found.prefix else ''
    size = f'{parameters / 1e6:.1f} M parameters, {dtype}'
    yield f'# Swin V{backbone.version} in {found.family} layout{place}: {size}'
    if found.dropped:
        yield f'# Also in the file: {summarise(found.dropped)}'

    defaults = inspect.signature(SwinBackbone).parameters
    init_cfg = f"type='Pretrained', checkpoint={file!r}" + f', prefix={prefix!r}' * (
        prefix is not None
    )
    yield "backbone=dict(\n    _delete_=True,\n    type='swin_backbone.SwinBackbone',"
    for name, value in values.items():
        if name in _ALWAYS_SHOWN or value != defaults[name].default:
            yield f'    {name}={value!r},'
    for name in unknown:
        yield f"    # {name}: the file does not reveal it. Take it from the model's name or config."
    yield f'    init_cfg=dict({init_cfg}),\n),'
    yield f'neck=dict(in_channels={[backbone.num_features[i] for i in backbone.out_indices]}),'


def _config_lines(
    file: str, options: dict[str, Any] | None, size: tuple[int, int]
) -> Iterator[str]:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from ..toolkit.config.load import build_backbone
    from ..toolkit.runs.opening import load_config

    cfg = load_config(file, options)
    with torch.device('meta'):  # shapes and counts need no memory, however large the image
        backbone = build_backbone(cfg).eval()
        x = torch.empty(1, backbone.patch_embed.projection.in_channels, *size)
    parts = {'stem': [backbone.patch_embed]}
    for i in range(max(backbone.out_indices) + 1):
        merges = [backbone.stages[i - 1].downsample] if i else []
        parts[f'stage {i}'] = [*merges, *backbone.stages[i].blocks]

    row = '{:8}{:>20}{:>14}{:>18}'.format
    yield row('', 'C x H x W', 'parameters', 'G multiply-adds')
    total = 0.0
    for name, modules in parts.items():
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            x = torch.nn.Sequential(*modules)(x)
        total += (cost := counter.get_total_flops() / 2e9)
        count = sum(p.numel() for module in modules for p in module.parameters())
        yield row(name, f'{x.shape[3]} x {x.shape[1]} x {x.shape[2]}', f'{count:,}', f'{cost:.2f}')
    yield row('all', '', f'{sum(p.numel() for p in backbone.parameters()):,}', f'{total:.2f}')
    yield 'A stage includes the merge before it. The total also has the output norms.'
