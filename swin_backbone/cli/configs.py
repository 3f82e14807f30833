"""Copy the shipped configs to a folder, to train, edit or inherit from."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import UsageError
from ..files import replacing

EXAMPLE = 'swin-backbone configs my-configs'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('folder', type=Path, help='where the copies go')


def run(args: argparse.Namespace) -> None:
    from ..toolkit.config.load import shipped_configs

    root = shipped_configs()
    copies = {
        args.folder / file.relative_to(root): file.read_bytes() for file in root.glob('*/*.py')
    }
    for path, content in copies.items():
        if path.exists() and path.read_bytes() != content:
            raise UsageError(f'{path} exists and differs, so nothing was copied')
    for path, content in copies.items():
        with replacing(path) as partial:
            partial.write_bytes(content)
    print(f'Copied {len(copies)} configs to {args.folder}')
