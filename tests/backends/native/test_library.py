"""What is particular to compiled kernels: threads, forks, pointers, and building them."""

import ctypes
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from swin_backbone.backends import Branch, Linear, Norm, Windows
from swin_backbone.backends.native import KERNELS, calls, library

from ...helpers import ROOT, python
from .. import operators, samples

pytestmark = pytest.mark.skipif(not library.instruction_sets(), reason='neither AVX2 nor NEON')
WINDOWS = Windows((45, 50), (7, 7), (3, 3))


def test_the_kernels_are_built():
    assert library.obstacle() is None and list(library.built()) == library.instruction_sets()


def compares_equal_to_the_header(call):
    """Whether the compiler finds each field of `call` in `call.h`, at its place and of its type."""
    kinds = {
        ctypes.c_int64: 'std::is_same_v<{}, Index>',
        ctypes.c_double: 'std::is_same_v<{}, double>',
        ctypes.c_void_p: 'std::is_pointer_v<{}>',
    }
    struct = call.__name__
    claims = [f'sizeof({struct}) == {ctypes.sizeof(call)}']
    for name, kind in call._fields_:
        member, weight = name, name.removeprefix('grad_')
        if struct == 'Call' and weight in calls.WEIGHTS:
            member = f'weights.{name}' if name == weight else f'grads.{weight}'
        claims.append(f'offsetof({struct}, {member}) == {getattr(call, name).offset}')
        claims.append(
            kinds.get(kind, 'std::is_class_v<{}>').format(f'decltype({struct}{{}}.{member})')
        )
    source = '#include <cstddef>\n#include <type_traits>\n#include "call.h"\n'
    source += ''.join(f'static_assert({claim});\n' for claim in claims)
    folder = ROOT / 'swin_backbone/backends/native/csrc'
    compiler = ['c++', '-std=c++17', '-fsyntax-only', '-w', '-I', folder, '-x', 'c++', '-']
    return subprocess.run(compiler, input=source, text=True).returncode == 0


@pytest.mark.skipif(not shutil.which('c++'), reason='needs a C++ compiler')
def test_python_and_the_header_agree_on_every_field():
    assert all(map(compares_equal_to_the_header, calls.FUNCTIONS))
    swap = dict(height='width', width='height')  # which leaves the size as it is
    fields = [(swap.get(name, name), kind) for name, kind in calls.Call._fields_]
    assert not compares_equal_to_the_header(type('Call', (ctypes.Structure,), {'_fields_': fields}))
    with pytest.raises(AttributeError):
        calls.Call(hieght=1)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize('threads', [2, 3, 6])
@pytest.mark.parametrize(
    'heads, hidden',
    [(2, None), (2, 256), (11, None), (6, 1100)],
    ids=['attention, a strip each', 'mlp, a strip each', 'attention, shared', 'mlp, shared'],
)
def test_threads_give_the_right_result_and_the_same_bits(threads, heads, hidden, set_threads):
    sample = samples.branch(1, WINDOWS, heads, 32, hidden=hidden)
    set_threads(1)
    alone = samples.results(samples.on('native'), *sample)
    set_threads(threads)
    first, second = (samples.results(samples.on('native'), *sample) for _ in 'ab')
    assert all(map(torch.equal, first, second))
    assert max(map(samples.relative_error, first, alone)) < 1e-5


@pytest.mark.parametrize('threads', [2, 3, 7])
@pytest.mark.parametrize(
    'make',
    [
        lambda: operators.deformable_attention(1, 900, 2, 32, [(20, 30), (9, 9)], 4, 2, True),
        lambda: operators.deformable_conv((2, 32, 33, 40), 24, (3, 3), ((1, 1),) * 3, (2, 4)),
        lambda: operators.roi_align((2, 70, 30, 30), 60, (7, 7), 0),
    ],
    ids=['deformable attention', 'deformable convolution', 'RoIAlign'],
)
def test_threads_give_an_operator_the_same_bits(threads, make, set_threads):
    sample = make()
    set_threads(threads)
    operators.assert_like_reference('native', *sample)
    first, second = (operators.results('native', *sample) for _ in 'ab')
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize('threads', [1, 2, 3])
@pytest.mark.parametrize('shape', samples.PRODUCTS, ids=str)
def test_bf16_products_are_exact_on_integers(shape, threads, set_threads):
    set_threads(threads)
    samples.assert_exact_bf16_products(*shape)


@pytest.mark.skipif(not os.path.isdir('/proc/self/task'), reason='it counts threads in /proc')
def test_it_runs_on_torchs_threads_and_in_a_forked_child():
    code = """
import os, signal, sys, torch
sys.modules['mmengine'] = None
from swin_backbone import Swin
def count():
    return len(os.listdir('/proc/self/task'))
model, image = Swin(depths=[2], out_indices=[0], backend='native').eval(), torch.randn(1, 3, 96, 96)
torch.set_grad_enabled(False)
torch.set_num_threads(1)
before = count()
model(image)
assert count() == before
torch.set_num_threads(3)
torch.ones(10**6).exp()
before = count()
right = model(image)[0].numpy()
assert count() == before
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(0 if (model(image)[0].numpy() == right).all() else 1)
print(os.waitpid(child, 0)[1])
"""
    assert python('-c', code).split()[-1] == '0'


@pytest.mark.skipif(sys.platform != 'linux', reason='it forks, and reads /proc')
@pytest.mark.parametrize(
    'scene',
    [
        'signals_in_a_forked_worker',
        'little_address_space',
        pytest.param('large_windows', marks=pytest.mark.slow),
    ],
)
def test_hard_times(scene):
    env = dict(OMP_WAIT_POLICY='passive', OMP_NUM_THREADS=1)  # far more threads than cores
    assert 'survived' in python('-m', 'tests.backends.native.hard_times', scene, cwd=ROOT, env=env)


@pytest.mark.parametrize('threads', [2, 5, 9])
@pytest.mark.parametrize('make', [samples.attention, samples.branch])
def test_more_threads_than_heads_and_windows(make, threads, set_threads):
    set_threads(threads)
    for heads in (1, 2):
        samples.assert_like_reference(
            'native', *make(1, Windows((13, 25), (14, 14), (7, 7)), heads, 48, True)
        )


def test_gelu_is_exact_over_its_whole_range():
    """With no input and unit weights, the branch is GELU of the first layer's bias."""
    values = torch.cat([torch.linspace(-12, 12, 1021), torch.tensor([-3e38, 1e-30, 3e38])])
    x, eye = torch.zeros(1, 1, 1, 1024), torch.eye(1024)
    norm = Norm(torch.ones(1024), torch.zeros(1024), 1e-5, False)
    out = samples.on('native')(x, Branch(norm, Linear(eye, values), Linear(eye, None), None, None))
    right = torch.nn.functional.gelu(values.double())
    assert ((out.flatten() - right).abs() <= 1e-6 * right.abs().clamp(min=1)).all()


@pytest.mark.parametrize(
    'spoil, cause',
    [
        (lambda b: b._replace(first=samples.linear(31, 96)), 'first_weight must have the shape'),
        (lambda b: b._replace(second=b.second._replace(bias=torch.ones(3))), 'second_bias must'),
        (lambda b: b._replace(norm=samples.norm(16)), 'norm_weight must have the shape'),
        (lambda b: b._replace(attention=samples.scores(WINDOWS, 2, False)), 'do not fit a map'),
        (
            lambda b: b._replace(attention=b.attention._replace(table=torch.ones(9, 2))),
            'table must',
        ),
        (lambda b: b._replace(norm=b.norm._replace(bias=b.norm.bias.to('meta'))), 'on the CPU'),
    ],
)
def test_shapes_are_checked_before_a_pointer_is_passed(spoil, cause, monkeypatch):
    monkeypatch.setattr(library, 'run', lambda *_: pytest.fail('the kernel was called'))
    x, branch = samples.branch(1, Windows((6, 9), (4, 4), (2, 2)), 2, 16)
    with pytest.raises(ValueError, match=cause):
        KERNELS[Branch].forward(x, spoil(branch), torch.float32, False)


@pytest.mark.slow
@pytest.mark.parametrize('compiler', [{}, dict(CXXFLAGS='--no-such-flag')], ids=['works', 'fails'])
def test_installing_where_the_compiler(compiler, tmp_path, monkeypatch):
    leave = shutil.ignore_patterns('.*', '*.so', '*.egg-info', 'build', 'work_dirs', 'dist')
    shutil.copytree(ROOT, tmp_path / 'source', ignore=leave)
    options = ['--no-deps', '--no-build-isolation', '--target', tmp_path / 'site']
    python('-m', 'pip', 'install', *options, tmp_path / 'source', env=compiler)
    code = f"""
import os, sys
os.chdir({str(tmp_path)!r})
sys.path[0] = 'site'
import torch, swin_backbone
from swin_backbone.toolkit.install.diagnosis import examine
assert 'site' in swin_backbone.__file__
swin_backbone.Swin(depths=[2], out_indices=[0])(torch.ones(1, 3, 32, 32))
print(examine('the fastest path'))
"""
    output = python('-c', code, env=dict(PYTHONPATH=tmp_path / 'site', CUDA_VISIBLE_DEVICES=''))
    if compiler:
        assert 'works=False' in output and output.count('runs its slower, portable path') == 1
        assert 'Install a wheel' in output
    else:
        assert 'native on cpu' in output and 'works=True' in output


def barriers_in(work, monkeypatch):
    """How often the kernels' threads wait for each other within the calls of `work()`."""
    runtime, waits = type(library._runtime())(*library._runtime()), []
    wait = ctypes.CFUNCTYPE(None)(runtime[1])
    counted = ctypes.CFUNCTYPE(None)(lambda: waits.append(1) or wait())
    runtime[1] = ctypes.cast(counted, ctypes.c_void_p)
    with monkeypatch.context() as patch:
        patch.setattr(library, '_runtime', lambda: runtime)
        work()
    return len(waits) // torch.get_num_threads()


@pytest.mark.parametrize('hidden, forward, backward', [(None, 3, 5), (1536, 2, 4)])
def test_a_team_waits_once_after_each_layer(hidden, forward, backward, set_threads, monkeypatch):
    set_threads(2)
    x, step = samples.branch(1, Windows((14, 14), (7, 7), (3, 3)), 12, 32, hidden=hidden)
    kernel, saved = KERNELS[Branch], []
    work = lambda: saved.extend(kernel.forward(x, step, x.dtype, True)[1])  # noqa: E731
    assert barriers_in(work, monkeypatch) == forward
    work = lambda: kernel.backward(x, x, step, x.dtype, saved, True)  # noqa: E731
    assert barriers_in(work, monkeypatch) == backward


@pytest.mark.parametrize('hidden, waits', [(None, 1), (1536, 1), (2048, 0)])
def test_a_long_forward_pass_waits_only_for_packed_weights(hidden, waits, set_threads, monkeypatch):
    set_threads(2)
    x, step = samples.branch(1, Windows((30, 27), (7, 7), (3, 3)), 12, 32, hidden=hidden)
    work = lambda: KERNELS[Branch].forward(x, step, x.dtype, True)  # noqa: E731
    assert barriers_in(work, monkeypatch) == waits
    samples.assert_like_reference('native', x, step, x.dtype, 'cpu')


def test_calls_from_several_python_threads_do_not_share_working_memory():
    x, step = samples.branch(1, WINDOWS, 3, 32)
    work = lambda factor: KERNELS[Branch].forward(x * factor, step, x.dtype, False)[0]  # noqa: E731
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(work, range(12)), list(map(work, range(12)))))
