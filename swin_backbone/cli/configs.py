"""Copy the shipped configs to a folder, to train, edit or inherit from."""

from __future__ import annotations

import argparse
from pathlib import Path

EXAMPLE = 'swin-backbone configs my-configs'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('folder', type=Path, help='where the copies go')


def run(args: argparse.Namespace) -> None:
    from ..toolkit.copy_configs import copy_configs

    print(f'Copied {copy_configs(args.folder)} configs to {args.folder}')
