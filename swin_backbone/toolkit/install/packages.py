"""Installing what is missing of OpenMMLab. torch, and packages that work, keep their versions."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from ...errors import UsageError
from . import cuda
from .diagnosis import mmcv_ops, probe, version

_PACKAGES = {
    'mmengine': 'mmengine==0.10.7',
    'mmdet': 'mmdet==3.3.0',
    'mmsegmentation': 'mmsegmentation==1.2.2',
    'ftfy': 'ftfy',  # mmseg imports these two without declaring them
    'regex': 'regex',
    'tqdm': 'tqdm',  # our own commands show progress, and read images and labels, with these four
    'tifffile': 'tifffile',
    'imagecodecs': 'imagecodecs',
    'supervision': 'supervision==0.34.1',
    'huggingface_hub': 'huggingface_hub',  # and `train --data` fetches its weights with these two
    'safetensors': 'safetensors',
    'wheel': 'wheel',
    'ninja': 'ninja',
}


def install(architectures: str | None) -> str:
    """Returns why a GPU has got no ops, if that is so. `architectures` is `--cuda-arch`."""
    works, cause = probe('import torch')
    if not works:
        raise UsageError(f'torch does not load ({cause}). Run: pip install torch')
    wanted = [requirement for name, requirement in _PACKAGES.items() if not version(name)]
    if not probe('import pkg_resources')[0]:  # for mmcv's build, and `mmdet::` in configs
        wanted.append('setuptools<81')
    if wanted:
        _pip('install', *wanted, *(f'{n}=={version(n)}' for n in ('torch', 'numpy') if version(n)))
    if 'libGL' in probe('import cv2')[1]:  # a server without a desktop's libraries
        _pip('uninstall', '-y', 'opencv-python', 'opencv-python-headless')
        _pip('install', '--no-deps', 'opencv-python-headless')

    why_not_cuda = _install_mmcv(architectures)
    works, cause = probe('import mmdet.models, mmseg.models')
    if not works:
        raise UsageError(f'OpenMMLab still does not load ({cause}). Run: swin-backbone doctor')
    return why_not_cuda


def _install_mmcv(requested: str | None) -> str:
    """Takes the first of the plan's builds that works, and leaves an mmcv alone that is as good."""
    from .mmcv_wheel import cached_wheel

    is_kept = requested is None and not (version('mmcv') or '').startswith('2.2')
    machine = cuda.this_machine()
    needs_cuda = bool(machine.gpus) or machine.variables.get('FORCE_CUDA') == '1'
    if is_kept and mmcv_ops(with_cuda=needs_cuda)[0]:
        return ''
    builds, fault = cuda.plan(machine, requested)
    for build in builds:
        with_cuda = bool(build.architectures)
        if is_kept and needs_cuda and not with_cuda and mmcv_ops(with_cuda=False)[0]:
            return fault
        try:
            _replace_mmcv(cached_wheel(build))
            works, cause = mmcv_ops(with_cuda)
        except (UsageError, subprocess.CalledProcessError) as error:
            works, cause = False, str(error)
        if works:
            return '' if with_cuda else fault
        fault = cause
        if build is not builds[-1]:
            print(f'{cause}. Trying another way.', flush=True)
    raise UsageError(fault)


def _replace_mmcv(wheel: Path) -> None:
    if installed := [name for name in ('mmcv', 'mmcv-lite') if version(name)]:
        _pip('uninstall', '-y', *installed)
    _pip('install', '--no-deps', str(wheel))


def _pip(*arguments: str) -> None:
    print('pip', *arguments, flush=True)
    subprocess.run([sys.executable, '-m', 'pip', *arguments], check=True)
