"""Write any Swin checkpoint's backbone in OpenMMLab's layout."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import UsageError, require
from ..files import replacing

EXAMPLE = 'swin-backbone convert hf-hub:microsoft/swin-tiny-patch4-window7-224 swin-t.pth'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('file', help='a path, a URL or hf-hub:OWNER/NAME')
    parser.add_argument('out', type=Path, help='a .pth or .safetensors file')
    parser.add_argument('--prefix', help='which backbone, if the file has several')


def run(args: argparse.Namespace) -> None:
    import torch

    from .. import checkpoint
    from ..checkpoint.report import summarise
    from ..toolkit.convert import converted

    if args.out.suffix not in ('.pth', '.safetensors'):
        raise UsageError(f'{args.out} must end in .pth or .safetensors')
    if args.out.exists() and Path(args.file).exists() and args.out.samefile(args.file):
        raise UsageError(f'{args.out} is the input, which would lose all but its backbone')
    found = checkpoint.find_backbone(checkpoint.load(args.file), args.file, args.prefix)
    tensors = converted(found)
    with replacing(args.out) as partial:
        if args.out.suffix == '.pth':
            with partial.open('wb') as file:
                torch.save({'state_dict': tensors}, file)
        else:
            require('safetensors.torch', f'Writing {args.out}').save_file(tensors, partial)
    print(f'Wrote {len(tensors)} tensors to {args.out}')
    if found.dropped:
        print(f'Left out: {summarise(found.dropped)}')
