"""Write a config's backbone as an ONNX file for any batch and image size, and check it."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import UsageError
from .options import add_cfg_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config')
    parser.add_argument('checkpoint', help='of the whole model, or of the backbone in any format')
    parser.add_argument('out', type=Path, help='a .onnx file')
    parser.add_argument('--prefix', help='which backbone, if the checkpoint has several')
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..toolkit.config import build_backbone, load_config
    from ..toolkit.export import CHECKED_SHAPES, export_onnx

    if args.out.suffix != '.onnx':
        raise UsageError(f'{args.out} must end in .onnx')
    weights = dict(type='Pretrained', checkpoint=args.checkpoint, prefix=args.prefix)
    cfg = load_config(args.config, args.cfg_options)
    backbone = build_backbone(cfg, init_cfg=weights, backend='auto')
    backbone.init_weights()
    print('Exporting. This can take a few minutes.', flush=True)
    error = export_onnx(backbone, args.out)
    shapes = ', '.join('x'.join(map(str, shape)) for shape in CHECKED_SHAPES)
    print(f'Wrote {args.out}. ONNX Runtime agrees within {error:.1e} at {shapes}.')
