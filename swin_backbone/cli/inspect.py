"""Say what a checkpoint is and print its config; or list a config's stages and their cost."""

from __future__ import annotations

import argparse

from ..errors import UsageError
from .options import add_cfg_options, positive

EXAMPLE = 'swin-backbone inspect hf-hub:microsoft/swin-tiny-patch4-window7-224'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('file', help='a checkpoint (path, URL or hf-hub:OWNER/NAME) or a .py config')
    add('--prefix', help='which backbone, if the checkpoint has several')
    add('--size', nargs=2, type=positive, metavar=('H', 'W'), help='image size (default: 224 224)')
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..toolkit.inspection import checkpoint_lines, config_lines

    if args.file.endswith('.py'):
        if args.prefix is not None:
            raise UsageError(f'--prefix applies to a checkpoint, not to the config {args.file}')
        lines = config_lines(args.file, args.cfg_options, args.size or (224, 224))
    elif args.size or args.cfg_options:
        raise UsageError(f'--size and --cfg-options apply to a .py config, not to {args.file}')
    else:
        lines = checkpoint_lines(args.file, args.prefix)
    print('\n'.join(lines))
