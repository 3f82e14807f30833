"""Draw a trained model's boxes, masks or segments on images, and write them as JSON."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import UsageError
from .options import add_cfg_options, parse_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    parser.add_argument('images', nargs='+', type=Path, help='image files, or folders of them')
    parser.add_argument('--out-dir', type=Path, default=Path('work_dirs/predictions'))
    parser.add_argument('--score-thr', type=float, default=0.3, help="a detection's least score")
    parser.add_argument('--features', action='store_true', help="also draw the backbone's maps")
    parser.add_argument('--device', help='default: cuda if there is one')
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..toolkit.config import load_config
    from ..toolkit.data.folders import images_in
    from ..toolkit.predict import predict

    if not 0 <= args.score_thr <= 1:
        raise UsageError(f'--score-thr must be from 0 to 1, got {args.score_thr:g}')
    images: list[Path] = []
    for path in args.images:
        images += (found := images_in(path) if path.is_dir() else [path])
        if not found:
            raise UsageError(f'the folder {path} has no images')
    cfg = load_config(args.config, args.cfg_options)
    options = dict(device=str(parse_device(args.device)), threshold=args.score_thr)
    predict(cfg, args.checkpoint, images, args.out_dir, features=args.features, **options)
    print(f'Wrote the results for {len(images)} images to {args.out_dir}')
