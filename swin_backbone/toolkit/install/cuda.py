"""Whether mmcv gets CUDA ops, for which GPUs, and with which nvcc."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import UsageError

NVIDIA_WHEELS = "NVIDIA's wheels"
_FIRST_WITH_NVCC = 13  # the wheels of earlier versions hold only the assembler


class Machine(NamedTuple):
    torch_cuda: str | None  # the version that torch was built for, such as '13.0'
    gpus: Sequence[tuple[int, int]]  # their compute capabilities
    cuda_home: str | None  # the user's toolkit
    nvcc: str | None  # the version of the nvcc in it
    variables: Mapping[str, str]


class Build(NamedTuple):
    architectures: str = ''  # as in TORCH_CUDA_ARCH_LIST; empty for the CPU alone
    toolkit: str | None = None  # a folder, or NVIDIA_WHEELS


class Plan(NamedTuple):
    builds: list[Build]  # to be tried in turn
    why_not_cuda: str = ''  # set if there is a GPU that will get no ops


def this_machine() -> Machine:
    import torch
    from torch.utils.cpp_extension import CUDA_HOME

    gpus = [torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())]
    home = os.environ.get('CUDA_HOME') or CUDA_HOME
    nvcc = home and shutil.which('nvcc', path=f'{home}/bin')
    output = subprocess.run([nvcc, '--version'], capture_output=True).stdout if nvcc else b''
    found = re.search(rb'release (\d+\.\d+)', output)
    return Machine(torch.version.cuda, gpus, home, found[1].decode() if found else None, os.environ)


def plan(machine: Machine, requested: str | None) -> Plan:
    """`requested` is `--cuda-arch`. A CUDA build that the user asked for has no fall-back."""
    is_demanded = bool(requested) or machine.variables.get('FORCE_CUDA') == '1'
    if requested == '' or not (is_demanded or machine.gpus):
        return Plan([Build()])
    architectures = requested or machine.variables.get('TORCH_CUDA_ARCH_LIST') or _found(machine)
    if not architectures:
        raise UsageError(
            'FORCE_CUDA=1, but there is no GPU to build for. Name yours: TORCH_CUDA_ARCH_LIST=9.0'
        )

    toolkits: list[str | None] = []
    if machine.torch_cuda is None:
        cause = 'this torch was built without CUDA'
    else:
        major = int(machine.torch_cuda.partition('.')[0])
        toolkits += [machine.cuda_home] * (machine.nvcc or '').startswith(f'{major}.')
        toolkits += [NVIDIA_WHEELS] * (major >= _FIRST_WITH_NVCC)
        found = f'nvcc is version {machine.nvcc}' if machine.nvcc else 'there is no nvcc'
        cause = (
            f'torch was built for CUDA {machine.torch_cuda}, and {found}. Install the CUDA {major} '
            f'toolkit and set CUDA_HOME, or install a torch for CUDA {_FIRST_WITH_NVCC}'
        )
    if is_demanded and not toolkits:
        raise UsageError(f"mmcv's CUDA ops cannot be built: {cause}")
    builds = [Build(architectures, toolkit) for toolkit in toolkits]
    return Plan(builds + [Build()] * (not is_demanded), '' if toolkits else cause)


def _found(machine: Machine) -> str:
    """With PTX for the newest, so that the wheel also runs on later GPUs."""
    names = ';'.join(f'{major}.{minor}' for major, minor in sorted(set(machine.gpus)))
    return names and f'{names}+PTX'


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
