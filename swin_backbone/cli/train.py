"""Train a detector or a segmenter, from a config or from a folder of labelled images alone."""

from __future__ import annotations

import argparse
import math

from ..toolkit.request import TrainRequest
from .options import add_job_options, positive, request_from

EXAMPLE = 'swin-backbone train --data data/bccd'

_SIZES = range(32, 8192 + 1)
_FITTED = "(default: the config's, or else fitted to the data)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'config',
        nargs='?',
        help="a config file or a run's directory (default: a recipe chosen to suit --data)",
    )
    parser.add_argument(
        '--task',
        choices=['boxes', 'instances', 'semantic'],
        help='what to learn, without a config (default: instances, or else boxes, or else '
        'semantic, as the labels allow)',
    )
    parser.add_argument(
        '--weights',
        help="a backbone or a whole model to start from: a file, a run's directory, a URL or "
        "hf-hub:NAME (default: the config's, or else ImageNet's Swin-T)",
    )
    parser.add_argument(
        '--size', type=_size, metavar='PIXELS', help=f"length of an image's longer side {_FITTED}"
    )
    parser.add_argument('--batch', type=positive, help=f'images a step, on each GPU {_FITTED}')
    parser.add_argument('--epochs', type=positive, help=f'passes over the images {_FITTED}')
    parser.add_argument('--lr', type=_rate, help=f'the highest learning rate {_FITTED}')
    parser.add_argument(
        '--flip',
        action=argparse.BooleanOptionalAction,
        help="mirror half of the training images (default: the config's, or else only if there "
        'is one class of object)',
    )
    parser.add_argument(
        '--auto-scale-lr', action='store_true', help='scale the learning rate to the total batch'
    )
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='CHECKPOINT',
        help='resume from this file, or from the latest in the work directory if there is one',
    )
    add_job_options(
        parser, 'for logs and checkpoints (default: work_dirs/CONFIG, or work_dirs/DATA_RECIPE)'
    )


def run(args: argparse.Namespace) -> None:
    request = request_from(args, TrainRequest)
    from ..toolkit.training.train import train

    train(request)


def _size(text: str) -> int:
    size = positive(text)
    if size not in _SIZES:
        raise argparse.ArgumentTypeError(f'expected {_SIZES[0]} to {_SIZES[-1]} px, got {text}')
    return size


def _rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 <= rate < math.inf:
        raise argparse.ArgumentTypeError(f'expected 0 or more, such as 1e-4, got {text!r}')
    return rate
