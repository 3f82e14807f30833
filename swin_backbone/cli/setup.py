"""Install mmdet and mmseg, and the ops that their detectors need."""

from __future__ import annotations

import argparse

from ..toolkit.install import diagnosis, packages

EXAMPLE = 'swin-backbone setup'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--compile', action='store_true', help="build all of mmcv's own ops")
    parser.add_argument(
        '--cuda-arch',
        metavar='LIST',
        help="compile for these GPUs, such as '9.0' or '8.0;9.0' "
        '(default with --compile: TORCH_CUDA_ARCH_LIST, or the GPUs found)',
    )
    parser.add_argument('--no-check', action='store_true', help='do not load what was installed')


def run(args: argparse.Namespace) -> None:
    packages.install(args.compile, args.cuda_arch)
    gpu = diagnosis.check('GPU')
    if not gpu.works:
        print(gpu)
    if not args.no_check:
        packages.confirm()
        print('mmcv, mmdet and mmseg are ready.')
