"""Show what is installed, whether it works, and the remedy for each fault."""

from __future__ import annotations

import argparse
import sys

from .. import __version__
from ..errors import UsageError
from ..toolkit.install.diagnosis import examine, subjects_in_use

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
    print(f'swin-backbone {__version__}, Python {sys.version.split()[0]}: {sys.executable}')
    subjects, absent = subjects_in_use()
    if absent:
        print(f'Not installed: {" and ".join(absent)}. To train, run: swin-backbone setup')
    findings = examine(*subjects)
    print(*findings, sep='\n')
    return all(finding.works for finding in findings)


def _check_speed(device: str | None) -> bool:
    from ..toolkit.benchmark.speed_check import check
    from ..toolkit.devices import choose_device

    block, is_right = check(choose_device(device))
    print(f'\nFor a bug report, paste all that follows.\n\n{block}')
    return is_right
