"""Installing what is missing of OpenMMLab. torch, and packages that work, keep their versions."""

from __future__ import annotations

import subprocess
import sys

from ...errors import UsageError
from .diagnosis import mmcv_ops, probe, version

_PACKAGES = {
    'mmengine': 'mmengine==0.10.7',
    'mmdet': 'mmdet==3.3.0',
    'mmsegmentation': 'mmsegmentation==1.2.2',
    'ftfy': 'ftfy',  # mmseg imports these two without declaring them
    'regex': 'regex',
    'wheel': 'wheel',
    'ninja': 'ninja',
}


def install(architectures: str | None) -> None:
    """`architectures` are the GPUs to build mmcv for; None for those of this machine."""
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

    from .mmcv_wheel import cached_wheel, cuda_architectures

    is_forced = architectures is not None
    architectures = cuda_architectures() if architectures is None else architectures
    too_new = (version('mmcv') or '').startswith('2.2')
    if is_forced or too_new or not mmcv_ops(on_gpu=bool(architectures))[0]:
        wheel = cached_wheel(architectures)
        if installed := [name for name in ('mmcv', 'mmcv-lite') if version(name)]:
            _pip('uninstall', '-y', *installed)
        _pip('install', '--no-deps', str(wheel))

    works, cause = probe('import mmdet.models, mmseg.models')
    if not works:
        raise UsageError(f'OpenMMLab still does not load ({cause}). Run: swin-backbone doctor')


def _pip(*arguments: str) -> None:
    print('pip', *arguments, flush=True)
    subprocess.run([sys.executable, '-m', 'pip', *arguments], check=True)
