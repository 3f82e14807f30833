"""Install mmdet and mmseg, and build mmcv for this torch."""

from __future__ import annotations

import argparse

from ..toolkit.install.packages import install


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--cuda-arch',
        metavar='LIST',
        help="build CUDA ops for these GPUs, such as '9.0' or '8.0;9.0' (default: those found)",
    )


def run(args: argparse.Namespace) -> None:
    install(args.cuda_arch)
    print('mmcv, mmdet and mmseg are ready.')
