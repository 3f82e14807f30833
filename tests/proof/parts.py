"""What the proof runs. The untimed parts run at once, and then the timed ones in turn."""

import os
import shutil
import sys
from typing import NamedTuple

PYTHON = [sys.executable, '-m']
PYTEST = [*PYTHON, 'pytest', '-q', '--tb=short', '-W', 'ignore', '-p', 'no:cacheprovider']
DTYPES = dict(fp32='float32', fp16='(float16 and not bfloat16)', bf16='bfloat16')


class Part(NamedTuple):
    name: str
    command: list
    limit: int = 295  # seconds
    grace: int = 5  # from the request to stop until it is killed
    is_timed: bool = False  # and so needs the GPU to itself
    env: dict = {}
    obstacle: str = ''  # why it cannot run here


def all_parts(machine, scratch, details):
    return [
        Part('doctor', [*PYTHON, 'swin_backbone', 'doctor']),
        *_parity(machine),
        *_sanitizers(machine),
        *_trainings(scratch),
        *_benchmarks(machine, details),
    ]


def _parity(machine):
    """In many processes, because each of Triton's kernels takes seconds to compile."""
    paths = '(triton or GPU)' if machine.runs_triton else 'GPU'  # 'portable as on a GPU'
    quick = [*PYTEST, '-m', 'not slow']
    steps = [*quick, 'tests/backends/test_parity.py', '-k']
    for name, dtype in DTYPES.items():
        for version, chosen in dict(v1='not v2', v2='v2').items():
            yield Part(f'parity-{name}-{version}', [*steps, f'{paths} and {dtype} and {chosen}'])
    yield Part('parity-backbone', [*steps, f'{paths} and (whole_backbone or same_bits or finite)'])
    on_gpu = [*quick, 'tests/backends/triton/test_gpu.py', '-k']
    obstacle = '' if machine.runs_triton else 'The kernels need compute capability 8.0'
    for name, chosen in {
        'swin-t': 'follows_stock and not 12',
        'window-12': 'follows_stock and 12',
        'behaviour': 'not follows_stock',
    }.items():
        yield Part(name, [*on_gpu, chosen], obstacle=obstacle)
    operators = [*quick, 'tests/backends/test_operators.py', '-k']
    yield Part('ops-attention', [*operators, 'triton and test_deformable_attention'])
    yield Part('ops-others', [*operators, '(triton or GPU) and not test_deformable_attention'])
    yield Part('ops-mmcv', [*quick, 'tests/mmcv_ops/test_parity.py'])


def _trainings(scratch):
    for model in ('mask-rcnn', 'dino'):
        command = [*PYTHON, 'tests.proof.training', model, str(scratch / model)]
        # torchrun kills a hung rank after 30 s.
        yield Part(f'training-{model}', command, limit=265, grace=35)


def _sanitizers(machine):
    home = os.environ.get('CUDA_HOME', '/usr/local/cuda')
    program = shutil.which('compute-sanitizer') or shutil.which(f'{home}/bin/compute-sanitizer')
    obstacle = '' if machine.runs_triton else 'The kernels need compute capability 8.0'
    for tool in ('memcheck', 'racecheck'):
        yield Part(
            tool,
            [program, '--tool', tool, '--error-exitcode', '1', *PYTHON, 'tests.proof.smallest'],
            # Within one of the allocator's blocks, no access is out of bounds.
            env=dict(PYTORCH_NO_CUDA_MEMORY_CACHING='1'),
            obstacle=obstacle if program else 'compute-sanitizer is not installed',
        )


def _benchmarks(machine, details):
    command = [*PYTHON, 'swin_backbone', 'benchmark', '--compile', 'none', '--peers', 'mmdet']
    if not machine.gpus:
        command += ['--model', 'demo', '--sizes', '64x64', '--repeats', '1', '--no-peaks']
    half = 'bf16' if machine.runs_triton else 'fp16'
    for name, options, limit in (
        (f'benchmark-{half}', ['--dtype', half], 105),
        ('benchmark-fp32', ['--dtype', 'fp32'], 75),
        ('benchmark-ops', ['--dtype', 'fp32', '--mode', 'operators'], 40),
    ):
        options += ['--out', str(details / name)]
        yield Part(name, command + options, limit, is_timed=True)
