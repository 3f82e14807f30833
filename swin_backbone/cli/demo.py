"""Train a small Mask R-CNN on part of a real micrograph, and evaluate and draw the rest."""

from __future__ import annotations

import argparse

from ..errors import require
from .options import add_amp, add_cfg_options, add_device, path

EXAMPLE = 'swin-backbone demo --work-dir first-run'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--work-dir', type=path, default='work_dirs/demo', help='for all its files')
    add_device(parser)
    add_amp(parser)
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    require('mmdet.models', 'The demo')
    from ..toolkit.demo import run_demo

    run_demo(args.work_dir, device=args.device, amp=args.amp, cfg_options=args.cfg_options or {})
