"""Install mmdet and mmseg, and build mmcv for this torch."""

from __future__ import annotations

import argparse

from ..toolkit.install.packages import install

EXAMPLE = 'swin-backbone setup --cuda-arch 9.0'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--cuda-arch',
        metavar='LIST',
        help="build CUDA ops for these GPUs, such as '9.0' or '8.0;9.0' "
        '(default: TORCH_CUDA_ARCH_LIST, or the GPUs found)',
    )


def run(args: argparse.Namespace) -> None:
    if why_not_cuda := install(args.cuda_arch):
        print(
            f'mmcv has no CUDA ops: {why_not_cuda}.\nThe backbone runs on your GPU, but most '
            "detectors need those ops. Until they are built, train with CUDA_VISIBLE_DEVICES=''."
        )
    else:
        print('mmcv, mmdet and mmseg are ready.')
