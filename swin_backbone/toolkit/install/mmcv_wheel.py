"""Build mmcv for the installed torch, once, into a cached wheel. mmcv publishes none for it."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch
from filelock import FileLock

from ...errors import UsageError
from . import cuda, mmcv_source
from .mmcv_source import MMCV_VERSION


def cached_wheel(build: cuda.Build) -> Path:
    """The wheel for this torch, Python and list of GPUs; built if the cache lacks it."""
    key = (torch.__version__, sysconfig.get_config_var('SOABI'), build.architectures)
    cache = Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache') / 'swin-backbone'
    folder = cache / f'mmcv-{MMCV_VERSION}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}'
    scratch = folder / 'build'  # outlives a failure, so that the next attempt carries on
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / 'lock'):
        if not any(folder.glob('*.whl')):
            scratch.mkdir(exist_ok=True)
            wheel = _build(scratch, build, log=folder / 'build.log')
            wheel.rename(folder / wheel.name)
        shutil.rmtree(scratch, ignore_errors=True)
    return next(folder.glob('*.whl'))


def _build(scratch: Path, build: cuda.Build, log: Path) -> Path:
    compiler = os.environ.get('CXX', 'c++').split()[0]
    if not shutil.which(compiler):
        raise UsageError(f'mmcv needs a C++ compiler and {compiler!r} is not on PATH: install g++')
    source = scratch / 'source'
    if not source.exists():
        mmcv_source.fetch(source)

    env = {
        **os.environ,
        'PATH': sysconfig.get_path('scripts') + os.pathsep + os.environ['PATH'],  # for ninja
        'MAX_JOBS': os.environ.get('MAX_JOBS', str(min((os.cpu_count() or 1) + 1, 8))),
        **_cuda_variables(build, scratch),
    }
    kind = f'CUDA {build.architectures}' if build.architectures else 'the CPU'
    print(f'Compiling mmcv for {kind}. This takes minutes, once. To watch: {log}', flush=True)
    pip = [sys.executable, '-m', 'pip', 'wheel', '-v', '--no-deps', '--no-build-isolation']
    with log.open('w') as output:
        done = subprocess.run([*pip, '-w', scratch, source], env=env, stdout=output, stderr=output)
    if done.returncode:
        raise UsageError(f'mmcv did not compile. The compiler output is in {log}')
    return next(scratch.glob('*.whl'))


def _cuda_variables(build: cuda.Build, scratch: Path) -> dict[str, str]:
    if not build.architectures:
        return dict(FORCE_CUDA='0', CUDA_VISIBLE_DEVICES='')  # mmcv wants nvcc if it sees a GPU
    home = build.toolkit or cuda.download_toolkit(str(torch.version.cuda), scratch / 'toolkit')
    # torch's headers include those of cuBLAS and cuSPARSE, which a bare nvcc lacks and torch's
    # own packages have. They are searched after the toolkit's.
    headers = map(str, Path(torch.__file__).parent.parent.glob('nvidia/*/include'))
    paths = [*filter(None, [os.environ.get('CPLUS_INCLUDE_PATH')]), *headers]
    return dict(
        FORCE_CUDA='1',
        TORCH_CUDA_ARCH_LIST=build.architectures,
        CUDA_HOME=str(home),
        CPLUS_INCLUDE_PATH=os.pathsep.join(paths),
    )
