"""mmcv's source, changed so that it builds on current torch and Python, and builds quickly.

Nearly all of the time goes into parsing torch's headers, once for each of a hundred small files.
So those are compiled as a few large ones.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from ...errors import UsageError

MMCV_VERSION = '2.1.0'  # mmdet and mmseg refuse 2.2

# Sources that are compiled as one file -> those that stay apart, because they define a macro or
# a name that another would see.
_MERGED_SOURCES = {
    '*.cpp': 'pybind',
    'cpu/*.cpp': '',
    'cuda/*.cu': """
        bias_act box_iou_quadri box_iou_rotated carafe chamfer_distance convex_iou correlation
        diff_iou_rotated filtered_lrelu fused_spconv_ops gather_points iou3d min_area_polygons
        nms_quadri nms_rotated roiaware_pool3d roipoint_pool3d scatter_points sparse_indice
        sparse_maxpool sparse_pool_ops sparse_reordering spconv_ops stack_ball_query tin_shift
        upfirdn2d_kernel
    """,
}
# Among the CPU's sources such names are few, and each file's are made its own.
_HELPERS = 'PreCalc|pre_calc_for_bilinear_interpolate|bilinear_interpolate(?:_gradient)?|add'
_CLASHES = dict.fromkeys(['roi_align_rotated', 'bezier_align', 'rotated_feature_align'], _HELPERS)
_CLASHES['psamask'] = 'min|max'


def fetch(folder: Path) -> None:
    """Make `folder`, with the changed source in it."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        # pip unpacks the source and then runs its setup.py, which fails on Python 3.13 until it
        # is changed. Only the unpacked files are needed.
        options = ['--no-clean', '--no-deps', '--no-build-isolation', '--no-binary', 'mmcv']
        pip = [sys.executable, '-m', 'pip', 'download', *options, '--dest', scratch]
        done = subprocess.run(
            [*pip, f'mmcv=={MMCV_VERSION}'],
            env={**os.environ, 'TMPDIR': scratch, 'FORCE_CUDA': '0', 'CUDA_VISIBLE_DEVICES': ''},
            capture_output=True,
            text=True,
        )
        setup = next(Path(scratch).glob('pip-*/mmcv*/setup.py'), None)
        if setup is None:
            raise UsageError(f"pip could not fetch mmcv's source:\n{done.stderr.strip()}")
        _mend_setup(setup)
        _merge(setup.parent / 'mmcv/ops/csrc/pytorch')
        setup.parent.rename(folder)


def _mend_setup(setup: Path) -> None:
    standard = 'c++20' if torch.__version__ >= '2.14a0' else 'c++17'
    text = setup.read_text().replace("= ['-std=c++17']", f"= ['-std={standard}']")
    text = text.replace("['cxx'] = ['-std=", "['cxx'] = ['-g0', '-std=")
    setup.write_text(text.replace("locals()['__version__']", repr(MMCV_VERSION)))


def _merge(folder: Path) -> None:
    for stem, names in _CLASHES.items():
        file = folder / f'cpu/{stem}.cpp'
        file.write_text(re.sub(rf'(?<![\w.:])({names})\b', rf'\1_of_{stem}', file.read_text()))
    for pattern, apart in _MERGED_SOURCES.items():
        files = sorted(folder.glob(pattern))
        parts = [f for f in files if f.stem.removesuffix('_cuda') not in apart.split()]
        lines = [f'#include "{file.replace(file.with_suffix(".inc")).name}"\n' for file in parts]
        (folder / pattern.replace('*', 'merged')).write_text(''.join(lines))
