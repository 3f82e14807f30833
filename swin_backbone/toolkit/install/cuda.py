"""For `setup --compile`: whether mmcv gets CUDA ops, for which GPUs, and with which nvcc."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils.cpp_extension import CUDA_HOME

from ...errors import UsageError

_FIRST_WITH_NVCC = 13  # NVIDIA's wheels of earlier versions hold only the assembler


class Build(NamedTuple):
    architectures: str = ''  # as in TORCH_CUDA_ARCH_LIST; empty for the CPU alone
    toolkit: str | None = None  # the user's folder; None to fetch one


def choose_build(requested: str | None) -> Build:
    """Return the build for the GPUs that `--cuda-arch` names, or those found, or else the CPU."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0  # none may start
    if requested == '' or not (requested or count or os.environ.get('FORCE_CUDA') == '1'):
        return Build()
    gpus = sorted(set(map(torch.cuda.get_device_capability, range(count))))
    found = ';'.join(f'{major}.{minor}' for major, minor in gpus) + '+PTX' if gpus else ''
    architectures = requested or os.environ.get('TORCH_CUDA_ARCH_LIST') or found
    if not architectures:
        raise UsageError('FORCE_CUDA=1, but there is no GPU to build for. Add: --cuda-arch 9.0')
    if torch.version.cuda is None:
        raise UsageError("mmcv's CUDA ops cannot be built: this torch was built without CUDA")
    major = int(torch.version.cuda.partition('.')[0])
    nvcc = CUDA_HOME and shutil.which('nvcc', path=f'{CUDA_HOME}/bin')
    if nvcc and f'release {major}.' in subprocess.check_output([nvcc, '--version'], text=True):
        return Build(architectures, CUDA_HOME)
    if major < _FIRST_WITH_NVCC:
        raise UsageError(f"mmcv's CUDA ops need nvcc {major}, as torch has. Set CUDA_HOME to it")
    return Build(architectures)


def download_toolkit(version: str, folder: Path) -> Path:
    """Put nvcc for CUDA `version` in `folder`, outside the environment. Returns its CUDA_HOME."""
    print(f"Fetching nvcc {version} from NVIDIA's wheels", flush=True)
    wanted = f'cuda-toolkit[nvcc,nvvm,crt,cccl,cudart]=={version}.*'
    pip = [sys.executable, '-m', 'pip', 'install', '--quiet', '--upgrade', '--target', str(folder)]
    subprocess.run([*pip, wanted], check=True)
    home = next(folder.glob('nvidia/*/bin/nvcc')).parent.parent
    # A wheel cannot hold the link by which the linker finds the runtime.
    link = home / 'lib/libcudart.so'
    link.unlink(missing_ok=True)
    link.symlink_to(next(home.glob('lib/libcudart.so.*')).name)
    return home
