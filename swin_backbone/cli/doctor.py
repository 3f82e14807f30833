"""Show what is installed, whether it works, and the remedy for each fault."""

from __future__ import annotations

import argparse
import sys

from .. import __version__
from ..errors import UsageError
from ..toolkit.install.diagnosis import examine
from .options import parse_device

EXAMPLE = 'swin-backbone doctor --speed'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--speed',
        action='store_true',
        help='instead, check parity and time the fast path against the reference (a minute)',
    )
    parser.add_argument('--device', help='for --speed (default: cuda if there is one)')


def run(args: argparse.Namespace) -> None:
    if args.device and not args.speed:
        raise UsageError('--device applies only with --speed')
    if not (_check_speed(args.device) if args.speed else _check_packages()):
        sys.exit(1)


def _check_packages() -> bool:
    print(f'swin-backbone {__version__}')
    is_sound = True
    for subject, works, detail, remedy in examine():
        print(f'{"ok" if works else "FAULT":6}{subject}{": " * bool(detail)}{detail}', flush=True)
        if not works:
            is_sound = False
            print(f'      remedy: {remedy}')
    return is_sound


def _check_speed(device: str | None) -> bool:
    from ..toolkit.benchmark.speed_check import check

    block, is_right = check(parse_device(device))
    print(f'\nFor a bug report, paste all that follows.\n\n{block}')
    return is_right
