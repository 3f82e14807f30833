"""Draw a trained model's boxes, masks or segments on images, and write them as JSON."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from ..errors import UsageError
from .options import add_cfg_options

EXAMPLE = 'swin-backbone infer work_dirs/cells photos/'
_WEIGHTS = re.compile(r'.*\.(pth|pt|ckpt|bin|safetensors)|\w[\w-]+:.*', re.IGNORECASE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = '%(prog)s (RUN | CONFIG CHECKPOINT) IMAGE [IMAGE ...] [options]'
    parser.add_argument('config', metavar='RUN | CONFIG', help="a run's directory, or a config")
    # With nargs='?', argparse would not let options stand between the three.
    parser.add_argument(
        'checkpoint', metavar='CHECKPOINT', help='for a run, by default its best'
    ).required = False
    parser.add_argument(
        'images', nargs='+', metavar='IMAGE', help='image files, or folders of them'
    ).required = False
    parser.add_argument(
        '--out-dir', type=Path, default=Path('work_dirs/predictions'), help='for the results'
    )
    parser.add_argument('--score-thr', type=float, default=0.3, help="a detection's least score")
    parser.add_argument(
        '--tile',
        type=_tile,
        metavar='SIZE',
        help='cut larger images into tiles of this size, such as 512 or 640x480; 0 for none '
        '(default: the size of the training images, for an image over twice that size)',
    )
    parser.add_argument('--coco', action='store_true', help="also write COCO's results format")
    parser.add_argument(
        '--coco-ids',
        type=Path,
        metavar='JSON',
        help='as --coco, with the ids of the images and categories in this annotation file',
    )
    parser.add_argument('--features', action='store_true', help="also draw the backbone's maps")
    parser.add_argument('--device', help='default: cuda if there is one')
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..toolkit.engine.terminal import quiet_terminal

    with quiet_terminal():
        _infer(args)


def _infer(args: argparse.Namespace) -> None:
    from ..toolkit.prediction import Predictor
    from ..toolkit.prediction.folder import write_predictions

    if not 0 <= args.score_thr <= 1:
        raise UsageError(f'--score-thr must be from 0 to 1, got {args.score_thr:g}')
    checkpoint, paths = _checkpoint_and_images(args)
    images, out = find_images(paths), args.out_dir.expanduser()
    from ..toolkit.devices import choose_device

    options = dict(device=choose_device(args.device), score_thr=args.score_thr, tile=args.tile)
    predictor = Predictor(args.config, checkpoint, cfg_options=args.cfg_options, **options)
    coco = dict(coco=bool(args.coco or args.coco_ids), coco_ids=args.coco_ids)
    failures = write_predictions(predictor, images, out, features=args.features, **coco)
    if done := len(images) - len(failures):
        print(f'Wrote the results for {done} image{"s" * (done > 1)} to {out}')
    if failures:
        listed = ''.join(f'\n  {failure}' for failure in failures)
        raise UsageError(f'{len(failures)} of {len(images)} images were left out:{listed}')


def find_images(paths: list[str]) -> list[Path]:
    from ..toolkit.data.folders import images_in

    images: list[Path] = []
    for path in (Path(text).expanduser() for text in paths):
        if not path.exists():
            raise UsageError(f'the image {path} does not exist')
        images += (found := images_in(path) if path.is_dir() else [path])
        if not found:
            raise UsageError(f'the folder {path} has no images')
    return list(dict.fromkeys(images))


def _checkpoint_and_images(args: argparse.Namespace) -> tuple[str | None, list[str]]:
    from ..toolkit.data.folders import IMAGE_SUFFIXES

    first, rest = args.checkpoint, args.images or []
    if first is None or (not rest and _WEIGHTS.fullmatch(first) and not Path(first).is_dir()):
        raise UsageError('name at least one image, or a folder of images')
    if not rest or Path(first).is_dir() or Path(first).suffix.lower() in IMAGE_SUFFIXES:
        is_checkpoint = False
    else:  # after a config, a checkpoint may have any name
        is_checkpoint = Path(args.config).is_file() or bool(_WEIGHTS.fullmatch(first))
    return (first, rest) if is_checkpoint else (None, [first, *rest])


def _tile(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r'(\d+)(?:[xX,](\d+))?', text)):
        raise argparse.ArgumentTypeError(f'expected a size such as 512 or 640x480, got {text!r}')
    return int(match[1]), int(match[2] or match[1])
