"""Random steps under AddressSanitizer and UBSan, and on NEON under qemu."""

import ctypes
import os
import shutil
import struct
import subprocess
from itertools import cycle
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings

from swin_backbone.backends import Windows
from swin_backbone.backends.native import library

from .. import samples
from . import test_roi_align

pytestmark = pytest.mark.slow
SANITIZED = 'g++ -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -mfma'
WAYS = dict(
    avx2=(f'{SANITIZED} -mavx2', ''),
    avx512=(f'{SANITIZED} -mavx512f -mavx512dq -mavx512bw -mavx512vl', ''),
    neon=(
        'aarch64-linux-gnu-g++ -O3 -Wall -Wextra -Werror',
        'qemu-aarch64 -L /usr/aarch64-linux-gnu',
    ),
)
POINTERS = [name for name, kind in library.Call._fields_ if kind is ctypes.c_void_p]


@pytest.fixture(params=WAYS)
def replayed(request, tmp_path, monkeypatch):
    """Sends the kernels' calls to `replay.cpp`, on one to five threads in turn."""
    compiler, emulator = (command.split() for command in WAYS[request.param])
    if missing := [tool for tool in compiler[:1] + emulator[:1] if not shutil.which(tool)]:
        pytest.skip(f'{missing[0]} is not installed')
    if library.obstacle() or not (emulator or request.param in library.instruction_sets()):
        pytest.skip(library.obstacle() or f'this processor has no {request.param}')
    source, program = Path(__file__).with_name('replay.cpp'), tmp_path / 'replay'
    subprocess.run([*compiler, '-std=c++17', '-fopenmp', source, '-o', program], check=True)
    env = dict(os.environ, OMP_WAIT_POLICY='passive')
    pipes, threads = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE), cycle([1, 2, 3, 4, 5])

    def run(tensors, numbers, _):
        sizes = [tensors[name].nbytes if name in tensors else 0 for name in POINTERS]
        buffers = [
            (ctypes.c_char * size).from_address(tensors[name].data_ptr())
            for name, size in zip(POINTERS, sizes)
            if size
        ]
        call = library.Call(**numbers, threads=next(threads))
        process.stdin.writelines([call, struct.pack(f'{len(sizes)}Q', *sizes), *buffers])
        process.stdin.flush()
        for buffer in buffers:
            assert process.stdout.readinto(buffer) == len(buffer), 'it stopped: see stderr'

    with subprocess.Popen([*emulator, program], env=env, **pipes) as process:
        monkeypatch.setattr(library, 'run', run)
        yield request.param
    assert process.returncode == 0


def test_random_steps(replayed):
    @settings(
        max_examples=80 if replayed == 'neon' else 400,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(samples.any_sample(sides=16 if replayed == 'neon' else 30))
    def check(sample):
        torch.manual_seed(0)
        x, step = sample[0](*sample[1:])
        samples.assert_like_reference('native', x, step)
        in_bf16 = samples.results(samples.on('native'), x, step, torch.bfloat16)
        assert all(result.isfinite().all() for result in in_bf16)

    check()
    for seed in range(100):
        test_roi_align.assert_like_torchvision(*test_roi_align.random_case(seed))
    test_roi_align.test_boxes_far_away_or_reversed_read_nothing()
    for shape in samples.PRODUCTS[: -1 if replayed == 'neon' else None]:
        samples.assert_exact_bf16_products(*shape)
    for hidden in (None, 900):  # wide enough to be saved, and to take several blocks of a product
        windows = Windows((5, 9), (3, 4), (1, 2))
        samples.assert_like_reference('native', *samples.branch(1, windows, 7, 57, hidden=hidden))
