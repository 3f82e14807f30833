"""Train a detector or a segmenter."""

from __future__ import annotations

import argparse

from ..errors import UsageError
from .options import add_job_options, job_config, job_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config')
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
    add_job_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..toolkit.runs import jobs

    cfg = job_config(args)
    if args.amp:
        cfg.merge_from_dict({'optim_wrapper.type': 'AmpOptimWrapper'})
        cfg.optim_wrapper.setdefault('loss_scale', 'dynamic')
    if args.auto_scale_lr:
        if 'base_batch_size' not in (cfg.get('auto_scale_lr') or {}):
            raise UsageError(
                f'--auto-scale-lr needs auto_scale_lr.base_batch_size in {args.config}'
            )
        cfg.auto_scale_lr.enable = True
    jobs.train(cfg, args.resume, **job_data(args))
