"""Write any Swin checkpoint's backbone in OpenMMLab's layout."""

from __future__ import annotations

import argparse
from pathlib import Path

EXAMPLE = 'swin-backbone convert hf-hub:microsoft/swin-tiny-patch4-window7-224 swin-t.pth'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('file', help='a path, a URL or hf-hub:OWNER/NAME')
    parser.add_argument('out', type=Path, help='a .pth or .safetensors file')
    parser.add_argument('--prefix', help='which backbone, if the file has several')


def run(args: argparse.Namespace) -> None:
    from ..toolkit.convert import convert

    convert(args.file, args.out, args.prefix)
