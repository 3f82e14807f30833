"""What is installed and whether it works. As a program, it prints the named checks' outcomes."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.metadata
import json
import re
import subprocess
import sys
from importlib.util import find_spec
from typing import NamedTuple

from ...errors import UsageError

_TORCH_FOR_DRIVER = {  # by the major version of CUDA
    12: 'torch==2.10.0 torchvision==0.25.0',
    11: 'torch==2.7.1 torchvision==0.22.1 --index-url https://download.pytorch.org/whl/cu118',
}


def _torch() -> None:
    import torch

    assert torch.__version__ >= '2.1.0a0', 'torch is older than 2.1'
    torch.ones(1).numpy()


def _gpu() -> str:
    import torch

    if torch.cuda.is_available():
        return f'{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}'
    found = ctypes.c_int()  # such as 12040 for 12.4
    with contextlib.suppress(OSError):
        library = ctypes.CDLL('nvcuda.dll' if sys.platform == 'win32' else 'libcuda.so.1')
        library.cuDriverGetVersion(ctypes.byref(found))
    driver = found.value // 1000
    if 0 < driver < int((torch.version.cuda or '0').partition('.')[0]):
        fitting = _TORCH_FOR_DRIVER.get(driver)
        cause = f'the driver is for CUDA {driver}, and this torch needs {torch.version.cuda}'
        raise UsageError(f'{cause}. To fit it: pip install {fitting}' if fitting else cause)
    return 'none that this torch can use'


def _fastest_path() -> str:
    import torch

    from ...backends.selection import FASTEST
    from ...model import Swin
    from ..devices import choose_device

    device = choose_device()
    backend = FASTEST.get(device.type, 'portable')
    model = Swin(depths=[2], out_indices=[0], backend=backend).to(device)
    model(torch.ones(1, 3, 32, 32, device=device))
    return f'{backend} on {device}'


def _mmcv() -> str:
    import mmcv.ops
    import torch

    from ..devices import choose_device

    for device in ('cpu', choose_device()):
        boxes = torch.tensor([[0.0, 0, 9, 9], [1, 1, 9, 9]], device=device)
        assert len(mmcv.ops.nms(boxes, boxes[:, 0].contiguous(), 0.5)[1]) == 1, 'nms is wrong'
    return f'ops from {mmcv.ops.get_compiler_version()} run on {device}'


# Subject -> a function that raises what is wrong, or a module to import; and the distributions.
_CHECKS = {
    'torch': (_torch, 'torch'),
    'GPU': (_gpu, ''),
    'the fastest path': (_fastest_path, ''),
    'OpenCV': ('cv2', 'opencv-python opencv-python-headless'),
    'mmengine': ('mmengine.runner', 'mmengine onedl-mmengine'),
    'setuptools': ('pkg_resources', 'setuptools'),
    'torchvision': ('torchvision', 'torchvision'),
    'mmcv': (_mmcv, 'mmcv mmcv-lite onedl-mmcv'),
    'mmdet': ('mmdet.models', 'mmdet onedl-mmdetection'),
    'mmseg': ('mmseg.models', 'mmsegmentation onedl-mmsegmentation'),
}
_REMEDIES = {  # for all else, it is `setup`
    'torch': 'pip install -U "torch>=2.1"; before torch 2.3, also "numpy<2"',
    'GPU': 'update the driver, or change torch. Until then, everything runs on the CPU',
    'the fastest path': 'see above. Until then the portable path runs, with the same results',
    'torchvision': 'install the one that was built for this torch, from the same index',
}


class Finding(NamedTuple):
    subject: str
    works: bool
    detail: str

    def __str__(self) -> str:
        names = [
            f'{name} {version(name)}' for name in _CHECKS[self.subject][1].split() if version(name)
        ]
        line = ': '.join(filter(None, [' and '.join(names) or self.subject, self.detail]))
        remedy = _REMEDIES.get(self.subject, 'swin-backbone setup')
        return f'ok    {line}' if self.works else f'FAULT {line}\n      remedy: {remedy}'


def version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def subjects_in_use() -> tuple[list[str], list[str]]:
    """The subjects to check, and the toolboxes that are not installed, which is no fault."""
    absent = [name for name in ('mmdet', 'mmseg') if not find_spec(name)]
    if len(absent) < 2:
        return [subject for subject in _CHECKS if subject not in absent], absent
    subjects = ['torch', 'GPU', 'the fastest path']
    if find_spec('mmengine'):
        subjects += ['OpenCV', 'mmengine']
    return subjects, absent


def check(subject: str) -> Finding:
    """Check one subject in this process."""
    test = _CHECKS[subject][0]
    try:
        outcome = test() if callable(test) else importlib.import_module(str(test))
    except Exception as error:
        return Finding(subject, False, str(error).strip().partition('\n')[0] or repr(error))
    return Finding(subject, True, outcome if isinstance(outcome, str) else '')


def examine(*subjects: str) -> list[Finding]:
    """Check these subjects in one new process, since a mismatched binary can crash on import."""
    command = [sys.executable, '-m', __name__, *subjects]
    try:
        done = subprocess.run(command, capture_output=True, timeout=600)
        output, fault = done.stdout, done.returncode and f'crashed, status {done.returncode}'
    except subprocess.TimeoutExpired as error:
        output, fault = error.stdout or b'', 'no answer in ten minutes'
    found = [Finding(*json.loads(line)) for line in re.findall(rb'(?m)^found (.*)', output)]
    if fault and len(found) < len(subjects):
        found.append(Finding(subjects[len(found)], False, str(fault)))
    return found


if __name__ == '__main__':
    for subject, works, detail in map(check, sys.argv[1:]):
        print('\nfound', json.dumps([subject, works, detail]), flush=True)
        if not works and subject in ('torch', 'OpenCV', 'mmengine', 'torchvision', 'mmcv'):
            break  # the fault would only repeat itself
