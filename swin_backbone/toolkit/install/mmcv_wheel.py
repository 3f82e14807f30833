"""Build mmcv 2.1.0 for the installed torch, once, into a cached wheel.

mmcv publishes no wheel for current torch, and its source needs two changes to build well:
a newer C++ standard, and fewer, larger files, since nearly all of the time goes into
parsing torch's headers once for each of its small files.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import torch
from filelock import FileLock
from mmengine.utils import digit_version

from ...errors import UsageError

MMCV_VERSION = '2.1.0'  # mmdet and mmseg refuse 2.2

# Sources that are compiled as one file -> those that stay apart, because they define a macro or
# a name that another would see.
_MERGED_SOURCES = {
    '*.cpp': 'pybind',
    'cpu/*.cpp': 'psamask roi_align_rotated bezier_align rotated_feature_align',
    'cuda/*.cu': """
        bias_act box_iou_quadri box_iou_rotated carafe chamfer_distance convex_iou correlation
        diff_iou_rotated filtered_lrelu fused_spconv_ops gather_points iou3d min_area_polygons
        nms_quadri nms_rotated roiaware_pool3d roipoint_pool3d scatter_points sparse_indice
        sparse_maxpool sparse_pool_ops sparse_reordering spconv_ops stack_ball_query tin_shift
        upfirdn2d_kernel
    """,
}


def cuda_architectures() -> str:
    """The GPUs to build for, in TORCH_CUDA_ARCH_LIST's form; empty without a GPU and nvcc."""
    if not torch.cuda.is_available():
        return ''
    if not _has_nvcc():
        print('There is a GPU but no nvcc, so mmcv gets no CUDA ops, which most detectors need.')
        return ''
    found = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
    return ';'.join(f'{major}.{minor}' for major, minor in sorted(found))


def cached_wheel(architectures: str) -> Path:
    """The wheel for this torch, Python and list of GPUs; built if the cache lacks it."""
    key = (torch.__version__, sysconfig.get_config_var('SOABI'), architectures)
    cache = Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache') / 'swin-backbone'
    folder = cache / f'mmcv-{MMCV_VERSION}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}'
    scratch = folder / 'build'  # outlives a failure, so that the next attempt carries on
    scratch.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / 'lock'):
        if not any(folder.glob('*.whl')):
            wheel = _build(scratch, architectures, log=folder / 'build.log')
            wheel.rename(folder / wheel.name)
        shutil.rmtree(scratch, ignore_errors=True)
    return next(folder.glob('*.whl'))


def _has_nvcc() -> bool:
    from torch.utils.cpp_extension import CUDA_HOME

    return CUDA_HOME is not None and shutil.which('nvcc', path=f'{CUDA_HOME}/bin') is not None


def _build(scratch: Path, architectures: str, log: Path) -> Path:
    compiler = os.environ.get('CXX', 'c++').split()[0]
    if not shutil.which(compiler):
        raise UsageError(f'mmcv needs a C++ compiler and {compiler!r} is not on PATH: install g++')
    if architectures and not _has_nvcc():
        raise UsageError("mmcv's CUDA ops need nvcc: install the CUDA toolkit, or set CUDA_HOME")

    pip = [sys.executable, '-m', 'pip']
    alone = ['--no-deps', '--no-build-isolation']
    download = ['download', '--no-binary', 'mmcv', '-d', str(scratch), f'mmcv=={MMCV_VERSION}']
    subprocess.run([*pip, *download, *alone, '--quiet'], check=True)
    with tarfile.open(next(scratch.glob('*.tar.gz'))) as archive:
        archive.extractall(scratch, filter='data')
    source = scratch / f'mmcv-{MMCV_VERSION}'
    _patch(source)

    env = {
        **os.environ,
        'PATH': sysconfig.get_path('scripts') + os.pathsep + os.environ['PATH'],  # for ninja
        'MAX_JOBS': os.environ.get('MAX_JOBS', str(min(os.cpu_count() or 1, 8))),
        'FORCE_CUDA': '1' if architectures else '0',
        'TORCH_CUDA_ARCH_LIST': architectures,
    }
    if architectures:
        # torch's headers include those of cuBLAS and cuSPARSE, which a bare nvcc lacks and
        # torch's own packages have. They are searched after the toolkit's.
        headers = map(str, Path(torch.__file__).parent.parent.glob('nvidia/*/include'))
        paths = [*filter(None, [env.get('CPLUS_INCLUDE_PATH')]), *headers]
        env['CPLUS_INCLUDE_PATH'] = os.pathsep.join(paths)
    else:
        env['CUDA_VISIBLE_DEVICES'] = ''  # mmcv asks for nvcc whenever it sees a GPU
    kind = f'CUDA {architectures}' if architectures else 'the CPU'
    print(f'Compiling mmcv {MMCV_VERSION} for {kind}. This takes minutes, once.', flush=True)
    _run_with_progress([*pip, 'wheel', '-v', *alone, '-w', str(scratch), str(source)], env, log)
    return next(scratch.glob('*.whl'))


def _patch(source: Path) -> None:
    standard = 'c++20' if digit_version(torch.__version__) >= digit_version('2.14a0') else 'c++17'
    setup = source / 'setup.py'
    text = setup.read_text().replace("= ['-std=c++17']", f"= ['-std={standard}']")
    setup.write_text(text.replace("['cxx'] = ['-std=", "['cxx'] = ['-g0', '-std="))

    for pattern, apart in _MERGED_SOURCES.items():
        folder, names = source / 'mmcv/ops/csrc/pytorch', {*apart.split(), 'merged'}
        merged = folder / pattern.replace('*', 'merged')
        parts = [
            f for f in sorted(folder.glob(pattern)) if f.stem.removesuffix('_cuda') not in names
        ]
        included = [file.replace(file.with_suffix('.inc')) for file in parts]
        text = ''.join(f'#include "{file.name}"\n' for file in included)
        if not merged.exists() or merged.read_text() != text:  # or ninja would start it again
            merged.write_text(text)


def _run_with_progress(command: list[str], env: dict[str, str], log: Path) -> None:
    """Send the build's output to `log`, and say every 15 s that it is still at work."""
    with log.open('w') as output:
        build = subprocess.Popen(command, env=env, stdout=output, stderr=subprocess.STDOUT)
    waited = 0
    while build.returncode is None:
        try:
            build.wait(15)
        except subprocess.TimeoutExpired:
            waited += 15
            print(f'  compiling, {waited // 60}:{waited % 60:02}', flush=True)
    if build.returncode:
        raise UsageError(f'mmcv did not compile. The compiler output is in {log}')
