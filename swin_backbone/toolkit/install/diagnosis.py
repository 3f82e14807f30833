"""What is installed and whether it works. Uses the standard library alone.

Every probe runs in a process of its own, since a mismatched binary can crash on import.
"""

from __future__ import annotations

import importlib.metadata
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

SETUP = 'swin-backbone setup'

_MMCV_OPS = """
import torch, mmcv.ops
def overlap(device):
    boxes = torch.tensor([[0., 0, 9, 9], [1, 1, 9, 9]], device=device)
    assert len(mmcv.ops.nms(boxes, boxes[:, 0].contiguous(), 0.5)[1]) == 1, 'nms is wrong'
overlap('cpu')
if {with_cuda}:
    assert mmcv.ops.get_compiling_cuda_version()[0].isdigit(), 'it was built without CUDA ops'
    if torch.cuda.is_available():
        overlap('cuda')
print('ops built with', mmcv.ops.get_compiler_version(), end=', ')
print('CUDA', mmcv.ops.get_compiling_cuda_version())
"""
_TORCH = """
import torch
assert tuple(map(int, torch.__version__.split('.')[:2])) >= (2, 1), 'torch is older than 2.1'
torch.ones(1).numpy()
has_gpu = torch.cuda.is_available()
print(f'{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}' if has_gpu else 'no GPU')
"""
_PATH = """
import torch
from swin_backbone import Swin
from swin_backbone.backends.selection import FASTEST
device = 'cuda' if torch.cuda.is_available() else 'cpu'
backend = FASTEST.get(device, 'portable')
model = Swin(depths=[2], out_indices=[0], backend=backend).to(device)
model(torch.ones(1, 3, 32, 32, device=device))
print(backend, 'on', device)
"""


class Finding(NamedTuple):
    subject: str
    works: bool
    detail: str
    remedy: str = ''


def version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def probe(code: str) -> tuple[bool, str]:
    """Whether `code` ran, and the last line that it printed or its error."""
    try:
        done = subprocess.run(
            [sys.executable, '-c', code], capture_output=True, text=True, timeout=300
        )
    except subprocess.TimeoutExpired:
        return False, 'no answer in five minutes'
    if done.returncode < 0:
        return False, f'crashed with signal {-done.returncode}'
    lines = (done.stderr if done.returncode else done.stdout).strip().splitlines()
    errors = [line for line in lines if 'Error' in line.partition(':')[0] and line[0] != ' ']
    return done.returncode == 0, (errors or lines or [''])[-1][:300]


def mmcv_ops(with_cuda: bool | None = None) -> tuple[bool, str]:
    """By default, CUDA ops are expected if there is a GPU."""
    expected = 'torch.cuda.is_available()' if with_cuda is None else with_cuda
    return probe(_MMCV_OPS.format(with_cuda=expected))


def fastest_path() -> Finding:
    remedy = 'see the cause above. Until then the portable path runs, with the same results'
    return Finding('the fastest path', *probe(_PATH), remedy)


def examine() -> Iterator[Finding]:
    """Stops after a fault that would only repeat itself in what follows."""

    def finding(name: str, outcome: tuple[bool, str], remedy: str, *distributions: str) -> Finding:
        versions = [f'{d} {version(d)}' for d in distributions or (name,) if version(d)]
        return Finding(' and '.join(versions) or name, *outcome, remedy)

    opencvs = ('opencv-python', 'opencv-python-headless')
    yield Finding(f'Python {sys.version.split()[0]}', True, sys.executable)
    for name, code, remedy, distributions in (
        ('torch', _TORCH, "pip install -U 'torch>=2.1'; before torch 2.3, also 'numpy<2'", ()),
        ('OpenCV', 'import cv2', SETUP, opencvs),
        ('mmengine', 'import mmengine.runner', 'pip install mmengine==0.10.7', ()),
    ):
        yield (basic := finding(name, probe(code), remedy, *distributions))
        if not basic.works:
            return

    yield fastest_path()
    yield finding('setuptools', probe('import pkg_resources'), "pip install 'setuptools<81'")
    remedy = f'{SETUP}, which builds mmcv for this torch and GPU'
    yield (mmcv := finding('mmcv', mmcv_ops(), remedy, 'mmcv', 'mmcv-lite'))
    if mmcv.works:
        yield finding('mmdet', probe('import mmdet.models'), SETUP)
        yield finding('mmsegmentation', probe('import mmseg.models'), SETUP)
