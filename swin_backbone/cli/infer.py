"""Draw a trained model's boxes, masks or segments on images, and write them as JSON."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from ..errors import UsageError
from .options import add_cfg_options, add_device, path

EXAMPLE = 'swin-backbone infer work_dirs/cells photos/'
_WEIGHTS = re.compile(r'.*\.(pth|pt|ckpt|bin|safetensors)|\w[\w-]+:.*', re.IGNORECASE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = '%(prog)s (RUN | CONFIG CHECKPOINT) IMAGE [IMAGE ...] [options]'
    add('config', metavar='RUN | CONFIG', help="a run's directory, or a config")
    # With nargs='?', argparse would not let options stand between the three.
    add('checkpoint', metavar='CHECKPOINT', help="default: the run's best").required = False
    add('images', nargs='+', metavar='IMAGE', help='files, or folders of them').required = False
    add('--out-dir', type=path, default='work_dirs/predictions', help='where the results go')
    add(
        '--score-thr',
        type=float,
        help='keep the objects that score above this (default: what validation chose, or else 0.3)',
    )
    add(
        '--tile',
        type=_tile,
        metavar='SIZE',
        help='cut larger images into tiles of this size, such as 512 or 640x480; 0 for none '
        '(default: chosen with the scale, for an image far larger than the training images)',
    )
    add(
        '--scale',
        type=_scale,
        help='shrink every image by this factor first, such as 0.25; 1 for a mosaic; '
        "fit for the training images' size (default: chosen for each large image)",
    )
    add(
        '--prompt',
        nargs='+',
        metavar='PHRASE',
        help="what Grounding DINO or GLIP is to find, such as 'cat, red car' "
        '(default: the classes that it was trained on)',
    )
    add('--coco', action='store_true', help="also write COCO's results, and a COCO data set")
    add('--coco-ids', type=path, metavar='JSON', help="write COCO's results, with this file's ids")
    add('--features', action='store_true', help="also draw the backbone's feature maps")
    add_device(parser)
    add('--amp', action='store_true', help='mixed precision: bf16, or fp16 on an older GPU')
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..toolkit.prediction import Predictor
    from ..toolkit.prediction.infer import Outputs, write_predictions
    from ..toolkit.prediction.inputs import find_images
    from ..toolkit.terminal import quiet_terminal

    if args.score_thr is not None and not 0 <= args.score_thr <= 1:
        raise UsageError(f'--score-thr must be from 0 to 1, got {args.score_thr:g}')
    checkpoint, paths = _checkpoint_and_images(args)
    images = find_images(paths, args.out_dir)
    options = dict(device=args.device, score_thr=args.score_thr, tile=args.tile, scale=args.scale)
    options.update(prompt=_prompt(args.prompt), amp=args.amp, cfg_options=args.cfg_options)
    with quiet_terminal():
        predictor = Predictor(args.config, checkpoint, **options)
        outputs = Outputs(args.out_dir, args.features, args.coco, args.coco_ids)
        write_predictions(predictor, images, outputs)


def _checkpoint_and_images(args: argparse.Namespace) -> tuple[str | None, list[str]]:
    """Tell whether the second argument is a checkpoint or the first image."""
    from ..toolkit.data.folders import IMAGE_SUFFIXES

    first, rest = args.checkpoint, args.images or []
    if first is None or (not rest and _WEIGHTS.fullmatch(first) and not Path(first).is_dir()):
        raise UsageError('name at least one image, or a folder of images')
    if not rest or Path(first).is_dir() or Path(first).suffix.lower() in IMAGE_SUFFIXES:
        is_checkpoint = False
    else:  # after a config, a checkpoint may have any name
        is_checkpoint = Path(args.config).is_file() or bool(_WEIGHTS.fullmatch(first))
    return (first, rest) if is_checkpoint else (None, [first, *rest])


def _prompt(words: list[str] | None) -> str | list[str] | None:
    """Return one argument as a string, to be split. Several are a phrase each."""
    if words is None:
        return None
    if len(words) == 1:
        return words[0]
    return [word.removesuffix(',') for word in words]


def _scale(text: str) -> float | str:
    try:
        return text if text == 'fit' else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f'expected a number or fit, got {text!r}') from None


def _tile(text: str) -> tuple[int, int]:
    match = re.fullmatch(r'(\d+)(?:[xX,](\d+))?', text)
    if not match:
        raise argparse.ArgumentTypeError(f'expected a size such as 512 or 640x480, got {text!r}')
    return int(match[1]), int(match[2] or match[1])
