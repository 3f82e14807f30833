"""That the benchmark measures and reports. No test asserts a speed."""

import json
import sys

import pytest
import torch
import torch.utils.flop_counter
from PIL import Image

from swin_backbone.backends import Attention, Windows
from swin_backbone.backends.native import kernels
from swin_backbone.toolkit.benchmark import (
    absent_gpu,
    contenders,
    counts,
    report,
    speed_check,
    yardsticks,
)
from swin_backbone.toolkit.benchmark.contenders import DEMO, MODELS
from swin_backbone.toolkit.benchmark.measure import Result
from swin_backbone.toolkit.benchmark.workloads import Architecture, Case

from ...helpers import command, messages, refusal
from ...hosts import copies

CPU = torch.device('cpu')


@pytest.fixture
def benchmark(tmp_path, capsys):
    def run(*options):
        small = '--device cpu --model demo --sizes 96x128 --repeats 2 --compile none'.split()
        command('benchmark', *small, '--out', tmp_path, *options)
        assert Image.open(tmp_path / 'benchmark.png').width > 300
        results = json.loads((tmp_path / 'benchmark.json').read_text())['results']
        return capsys.readouterr().out, {result['name']: result for result in results}

    return run


@pytest.mark.parametrize('mode', ['fixed', 'multiscale'])
@pytest.mark.slow
def test_every_peer_runs(mode, benchmark):
    output, results = benchmark('--mode', mode, '--no-peaks')
    trained = [
        *contenders.LIBRARIES,
        'ours',
        'mmdet, with_cp',
        'ours, with_cp',
        'the linear layers',
        'the peak',
    ]
    assert results.keys() == {*trained, 'openvino', 'onnxruntime'}
    assert all(len(results[name]['seconds']['forward + backward']) == 2 for name in trained)
    assert output.count('Skipped') == (0 if mode == 'fixed' else 2)  # runtimes take one size
    ours, stock = (results[name]['mebibytes']['saved for backward'] for name in ('ours', 'mmdet'))
    assert ours < stock and 'times better than mmdet' in output and 'share of the peak' in output


@pytest.mark.slow
def test_peak_memory_is_that_of_a_new_process(benchmark):
    _, results = benchmark('--peers', '--sizes', '512x512', '--repeats', 1)
    peaks = results['ours']['mebibytes']
    assert peaks['peak memory, inference'] < peaks['peak memory, training'] < 500
    assert peaks['saved for backward'] < peaks['peak memory, training']


def test_skipped_peers_are_named(benchmark, monkeypatch):
    monkeypatch.setitem(sys.modules, 'transformers', None)
    output, _ = benchmark('--version', 2, '--no-peaks', '--peers', 'mmdet', 'timm', 'transformers')
    assert 'Skipped mmdet: it has no SwinV2' in output and 'transformers is not installed' in output
    assert 'times better than timm' in output


def test_each_library_is_compared_with_itself_accelerated(benchmark):
    _, results = benchmark('--mode', 'accelerate', '--no-peaks')
    saved = {name: result['mebibytes']['saved for backward'] for name, result in results.items()}
    assert all(saved[host] > 2 * saved[f'{host}, accelerated'] for host in contenders.LIBRARIES)


@pytest.mark.slow
def test_a_whole_mask2former(benchmark):
    output, results = benchmark('--mode', 'mask2former', '--repeats', 1)
    assert [*results] == ['transformers', 'transformers, accelerated'] and 'Skipped' not in output


@pytest.mark.slow
def test_a_whole_detector(benchmark, log):
    _, results = benchmark('--mode', 'detector', '--sizes', '64x64', '--repeats', 1)
    assert 'init_weights' not in messages(log)
    assert {name: [*result['seconds']] for name, result in results.items()} == dict.fromkeys(
        ['mmdet', 'ours'], ['Mask R-CNN inference', 'Mask R-CNN forward + backward']
    )


@pytest.mark.slow
@pytest.mark.parametrize('mode', ['swinir-light', 'authors', 'swinunetr-swin', 'video'])
def test_other_peoples_models(mode, benchmark, monkeypatch):
    with monkeypatch.context() as patch:
        patch.syspath_prepend(copies.FOLDER)
        options = '--model T --sizes 32x32 --repeats 1 --no-peaks'.split()
        output, results = benchmark('--mode', mode, *options)
    plain, fast = (result['mebibytes']['saved for backward'] for result in results.values())
    assert plain > 2 * fast and 'Skipped' not in output


def test_an_option_that_a_mode_cannot_follow_is_refused():
    assert 'do not apply' in refusal('benchmark', '--mode', 'swinir', '--window', 16)
    assert 'does not apply' in refusal('benchmark', '--mode', 'count', '--compile', 'ours')
    assert 'no library' in refusal('benchmark', '--mode', 'mask2former', '--peers', 'timm')


def test_the_yardsticks_count_what_torchs_flop_counter_does():
    swin = Architecture(**DEMO, window_size=2)  # no padding, which they leave out
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        contenders.build('mmdet', Case(2, 64, 128, CPU, swin=swin))(torch.ones(2, 3, 64, 128))
    flops = {op.__name__: n for op, n in counter.get_flop_counts()['Global'].items()}
    assert 2 * yardsticks.multiply_adds(swin, 2, 64, 128) == sum(flops.values()) - flops['bmm']
    assert 2 * yardsticks.multiply_adds(swin, 2, 64, 128, True) == sum(flops.values())


def test_the_counter_counts_launches_bytes_and_copies():
    x = torch.empty(100, 10, device='meta')
    with counts.Counter() as counter:
        (x.t() + torch.ones(100).to('meta')).relu_()
    assert (counter.launches, counter.copies) == (3, 1)
    assert counter.bytes == 4 * (200 + 2100 + 2000)


@pytest.mark.parametrize('dtype', ['bf16', 'fp32'])
def test_what_a_gpu_step_launches_and_moves(dtype, benchmark):
    swin_t = '--model T --sizes 800x1344 --batch 2 --drop-path 0.2'.split()
    _, results = benchmark('--mode', 'count', '--dtype', dtype, *swin_t)
    stock, triton, portable = (
        {**result['counts'], **result['mebibytes']} for result in results.values()
    )
    assert triton['launches'] <= 600 and triton['bytes moved'] < 0.6 * stock['bytes moved']
    assert triton['copies from the host'] == portable['copies from the host'] == 0
    assert all(portable[key] <= stock[key] for key in ('launches', 'bytes moved'))
    # The stand-ins are gone again.
    assert 'need an NVIDIA GPU' in refusal_of_triton()


def test_v2_launches_little_more_than_v1(benchmark):
    swin_t = '--model T --version 2 --sizes 800x1344 --batch 2 --drop-path 0.2'.split()
    _, results = benchmark('--mode', 'count', *swin_t)
    assert results['ours']['counts']['launches'] <= 700 < results['timm']['counts']['launches']


@pytest.mark.parametrize('extent, heads', [((50, 84), 12), ((25, 42), 24)])
def test_the_partial_sums_of_the_bias_are_small_in_the_last_stages(extent, heads):
    qkv = torch.empty(2, *extent, 96 * heads, dtype=torch.bfloat16, device='meta')
    table, sizes = torch.empty(169, heads, device='meta'), []
    step = Attention(table, None, None, 0.1, Windows(extent, (7, 7), (3, 3)))

    def on_launch(*arguments):
        sizes.extend(x.nbytes for x in arguments if getattr(x, 'dtype', None) is torch.float32)

    with absent_gpu.gpu_paths(on_launch):
        from swin_backbone.backends.triton import attention

        out, saved = attention.forward(qkv, step, qkv.dtype, True)
        attention.backward(out, qkv, step, qkv.dtype, saved, True)
    assert heads * 49 * 49 * 4 < max(sizes) < 2.25 * 2**20


def refusal_of_triton():
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError) as caught:
        patch.delenv('TRITON_INTERPRET', raising=False)
        contenders.build('ours, triton', Case(1, 8, 8, CPU, swin=Architecture(**DEMO)))(
            torch.ones(1, 3, 8, 8)
        )
    return str(caught.value)


def test_doctor_prints_parity_and_speed(capsys, monkeypatch):
    monkeypatch.setitem(MODELS, 'T', DEMO)
    command('doctor', '--speed', '--device', 'cpu')
    block = capsys.readouterr().out.partition('paste all that follows')[2]
    assert block.count('- ok: ') == 2 and '| ours ' in block and 'native path' in block


@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16])
def test_the_parity_check_notices_a_wrong_gradient(dtype, monkeypatch):
    backward = kernels.OutputNormKernel.backward
    case = Case(2, 40, 60, CPU, dtype, swin=Architecture(**DEMO))
    assert [agrees for agrees, _ in speed_check.parity(case)] == [True, True]
    monkeypatch.setattr(
        kernels.OutputNormKernel, 'backward', lambda self, grad, *rest: backward(self, -grad, *rest)
    )
    assert [agrees for agrees, _ in speed_check.parity(case)] == [True, False]


def test_multiscale_changes_the_size():
    case = Case(1, 800, 1344, torch.device('cpu'), torch.float32, True)
    assert len({case.images(round_).shape for round_ in range(8)}) == 8


def test_gains_compare_rounds_with_each_other():
    slow, quick = (
        Result('', 'a', dict(t=[2, 20, 4]), dict(m=9)),
        Result('', 'b', dict(t=[1, 10, 4]), dict(m=3)),
    )
    assert (report.gain(slow, quick, 't'), report.gain(slow, quick, 'm')) == (2, 3)
