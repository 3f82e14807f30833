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

from swin_backbone.backends import FeedForward, Windows
from swin_backbone.backends.native import calls, library

from .. import operators, samples
from ..test_operators import for_random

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

    def run(kind, tensors, numbers, _):
        tensors = {name: tensor for name, tensor in tensors.items() if tensor.nbytes}
        buffers = [(ctypes.c_char * t.nbytes).from_address(t.data_ptr()) for t in tensors.values()]
        head = struct.pack('2Q', list(calls.FUNCTIONS).index(kind), len(tensors))
        fields = [struct.pack('2Q', getattr(kind, n).offset, t.nbytes) for n, t in tensors.items()]
        process.stdin.writelines([head, kind(**numbers, threads=next(threads)), *fields, *buffers])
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
    check_operators(30 if replayed == 'neon' else 250)
    for shape in samples.PRODUCTS[: -1 if replayed == 'neon' else None]:
        samples.assert_exact_bf16_products(*shape)
    for hidden in (None, 900):  # wide enough to be saved, and to take several blocks of a product
        windows = Windows((5, 9), (3, 4), (1, 2))
        samples.assert_like_reference('native', *samples.branch(1, windows, 7, 57, hidden=hidden))


def check_operators(examples):
    def check(x, step):
        operators.assert_like_reference('native', x, step)

    def check_attention(x, step):
        check(x, step)
        check(x, operators.spoiled(step))

    def check_conv(x, step):
        check(x, step)
        spoiled = operators.results('native', x, operators.spoiled(step))
        assert all(result.isfinite().all() for result in spoiled)

    for_random(operators.any_attention(), examples, check_attention)
    for_random(operators.any_conv(), examples // 2, check_conv)
    for_random(operators.any_roi_align(), examples // 2, check)
    x, step = operators.roi_align((1, 5, 8, 8), 0, (2, 2), 0)
    boxes = torch.tensor([[0, 1e30, 0, 1e30, 4], [0, 6, 6, 2, 2]])
    assert not operators.results('native', x, step._replace(boxes=boxes))[0].any()
    for norm in (None, samples.norm(21)):
        step = FeedForward(samples.linear(21, 50), samples.linear(50, 21), norm)
        samples.assert_like_reference('native', torch.randn(3, 9, 21), step)
