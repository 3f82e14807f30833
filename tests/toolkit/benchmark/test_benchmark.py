"""That the benchmark measures and reports. No test asserts a speed."""

import json
import sys

import pytest
import torch
from PIL import Image

from swin_backbone.toolkit.benchmark import contenders, report
from swin_backbone.toolkit.benchmark.measure import Result
from swin_backbone.toolkit.benchmark.workloads import Case

from ...helpers import SMALL, command, messages


@pytest.fixture
def benchmark(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(contenders.MODELS, 'T', SMALL)

    def run(*options):
        command(
            'benchmark',
            '--device',
            'cpu',
            '--sizes',
            '96x128',
            '--repeats',
            2,
            '--out',
            tmp_path,
            *options,
        )
        assert Image.open(tmp_path / 'benchmark.png').width > 300
        results = json.loads((tmp_path / 'benchmark.json').read_text())['results']
        return capsys.readouterr().out, {result['name']: result for result in results}

    return run


@pytest.mark.parametrize('mode', ['fixed', 'multiscale'])
def test_every_peer_runs(mode, benchmark):
    output, results = benchmark('--mode', mode)
    assert [*results] == [*contenders.PEERS, 'ours', 'ours, with_cp'] and 'Skipped' not in output
    assert all(len(result['seconds']['forward + backward']) == 2 for result in results.values())
    saved = [
        results[name]['mebibytes']['saved for backward']
        for name in ('ours, with_cp', 'ours', 'mmdet')
    ]
    assert saved == sorted(saved) and 'times better than mmdet' in output


def test_skipped_peers_are_named(benchmark, monkeypatch):
    monkeypatch.setitem(sys.modules, 'transformers', None)
    output, _ = benchmark('--version', 2)
    assert 'Skipped mmdet: it has no SwinV2' in output and 'transformers is not installed' in output
    assert 'times better than timm' in output


def test_a_whole_detector(benchmark, log):
    _, results = benchmark('--mode', 'detector', '--sizes', '64x64', '--repeats', 1)
    assert 'init_weights' not in messages(log)
    assert {name: [*result['seconds']] for name, result in results.items()} == dict.fromkeys(
        ['mmdet', 'ours'], ['Mask R-CNN step']
    )


def test_multiscale_changes_the_size():
    case = Case(1, 800, 1344, torch.device('cpu'), torch.float32, True)
    assert len({case.images(round_).shape for round_ in range(8)}) == 8


def test_gains_compare_rounds_with_each_other():
    slow, quick = (
        Result('', 'a', dict(t=[2, 20, 4]), dict(m=9)),
        Result('', 'b', dict(t=[1, 10, 4]), dict(m=3)),
    )
    assert (report.gain(slow, quick, 't'), report.gain(slow, quick, 'm')) == (2, 3)
