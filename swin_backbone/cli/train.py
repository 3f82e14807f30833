"""Train a detector or a segmenter, from a config or from a folder of labelled images alone."""

from __future__ import annotations

import argparse
import math
from typing import Any

from ..errors import UsageError
from .options import add_job_options, job_config, job_data, positive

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
        '--size', type=_size, metavar='PIXELS', help=f"of an image's longer side {_FITTED}"
    )
    parser.add_argument('--batch', type=positive, help=f'images a step, in each process {_FITTED}')
    parser.add_argument('--epochs', type=positive, help=f'passes over the images {_FITTED}')
    parser.add_argument('--lr', type=_rate, help=f'the highest learning rate {_FITTED}')
    parser.add_argument('--amp', action='store_true', help='mixed precision, on a GPU')
    parser.add_argument(
        '--auto-scale-lr', action='store_true', help='scale the learning rate to the total batch'
    )
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='CHECKPOINT',
        help='continue from this file, or from the latest in the work directory if there is one',
    )
    add_job_options(
        parser, 'for logs and checkpoints (default: work_dirs/CONFIG, or work_dirs/DATA_RECIPE)'
    )


def run(args: argparse.Namespace) -> None:
    if not (args.config or args.data):
        raise UsageError('give --data FOLDER, or a config')
    if args.config and args.task:
        raise UsageError(f'--task chooses a model, and so does {args.config}. Give only one')
    if args.lr and args.auto_scale_lr:
        raise UsageError('give --lr or --auto-scale-lr, not both')

    from ..toolkit.recipes.flags import Flags
    from ..toolkit.runs import jobs
    from ..toolkit.runs.terminal import quiet_terminal

    flags = Flags(args.weights, args.size, args.batch, args.epochs, args.lr)
    flags.refuse_repeats(args.cfg_options or ())
    with quiet_terminal():
        cfg, job = _from_config(args, flags) if args.config else _from_data(args, flags)
        if args.amp:
            cfg.merge_from_dict({'optim_wrapper.type': 'AmpOptimWrapper'})
            cfg.optim_wrapper.setdefault('loss_scale', 'dynamic')
        if args.auto_scale_lr:
            if 'base_batch_size' not in (cfg.get('auto_scale_lr') or {}):
                raise UsageError(
                    f'--auto-scale-lr needs auto_scale_lr.base_batch_size in {args.config}'
                )
            cfg.auto_scale_lr.enable = True
        jobs.train(cfg, args.resume, **job)


def _from_config(args: argparse.Namespace, flags: Any) -> tuple[Any, dict[str, Any]]:
    cfg = job_config(args)
    return cfg, dict(job_data(args), amend=flags.apply(cfg))


def _from_data(args: argparse.Namespace, flags: Any) -> tuple[Any, dict[str, Any]]:
    from ..toolkit.data.source import read_data
    from ..toolkit.recipes.recipe import fit_recipe, recipe_file

    given = job_data(args)
    data = read_data(given['data'], given['classes'], args.task)
    recipe = recipe_file(data.task)
    args.config = str(recipe)
    args.work_dir = args.work_dir or f'work_dirs/{given["data"].resolve().stem}_{recipe.stem}'
    cfg = job_config(args)
    return cfg, dict(data=data, amend=fit_recipe(cfg, data, flags, args.cfg_options or {}))


def _size(text: str) -> int:
    if (size := positive(text)) not in _SIZES:
        raise argparse.ArgumentTypeError(f'expected {_SIZES[0]} to {_SIZES[-1]} px, got {text}')
    return size


def _rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 < rate < math.inf:
        raise argparse.ArgumentTypeError(f'expected a number above 0, such as 1e-4, got {text!r}')
    return rate
