"""The environment of the proof's parts. Nothing is installed, and nothing is downloaded."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
_PROBE = """
import json, torch
gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
found = [torch.cuda.get_device_name(), torch.cuda.get_device_capability()] if gpus else ['', (0, 0)]
print(json.dumps([gpus, *found, f'torch {torch.__version__}, CUDA {torch.version.cuda}']))
"""


class Machine(NamedTuple):
    gpus: int
    runs_triton: bool
    text: str


def variables(wheels, scratch, hides_gpus):
    """Return the environment variables, with the wheels unpacked into `scratch` and on the path."""
    env = {key: value for key, value in os.environ.items() if key != 'TRITON_INTERPRET'}
    site = scratch / 'site'
    for wheel in sorted(wheels.glob('*.whl')) if wheels else ():
        _unpack_if_missing(wheel, site)
    if (site / 'mmcv').exists():  # as `swin-backbone setup` does
        # By its path, since importing the package would import torch.
        write = runpy.run_path(str(ROOT / 'swin_backbone/mmcv_ops/wheel.py'))['write']
        shutil.unpack_archive(write(scratch), site, 'zip')
    path = [ROOT, site, *filter(None, [env.get('PYTHONPATH')])]
    env.update(PYTHONPATH=os.pathsep.join(map(str, path)), PYTHON=sys.executable)
    env.update(PYTHONUNBUFFERED='1', HF_HUB_OFFLINE='1')
    env.setdefault('OMP_NUM_THREADS', '1')  # the parts share the cores
    return env | ({'CUDA_VISIBLE_DEVICES': ''} if hides_gpus else {})


def _unpack_if_missing(wheel, site):
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.partition('/')[0].removesuffix('.py') for name in archive.namelist()}
        if not all(find_spec(name) for name in tops if name.isidentifier()):
            archive.extractall(site)


def examine(env):
    """Ask torch, in a process of its own, what this machine has."""
    try:
        done = subprocess.run(
            [sys.executable, '-c', _PROBE], env=env, capture_output=True, text=True, timeout=60
        )
    except subprocess.TimeoutExpired:
        sys.exit('torch has not started within a minute')
    if done.returncode:
        sys.exit(f'torch does not start:\n{done.stderr}')
    gpus, name, (major, minor), torch = json.loads(done.stdout.splitlines()[-1])
    device = f'{gpus} x {name}, sm_{major}{minor}' if gpus else 'No GPU'
    triton = f'Triton {version("triton")}' if find_spec('triton') else 'no Triton'
    text = f'{device}; {os.cpu_count()} cores; Python {sys.version.split()[0]}, {torch}, {triton}'
    return Machine(gpus, major >= 8 or not gpus, text)
