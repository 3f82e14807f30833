"""Places and containers: damaged ones are named, and none runs code."""

import argparse
import collections
import datetime
import decimal
import fractions
import functools
import gzip
import http.server
import io
import os
import pathlib
import pickle
import sys
import threading
import zipfile

import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader
from mmengine.runner import checkpoint as mmengine_checkpoint

from swin_backbone import CheckpointError, SwinBackbone, checkpoint
from swin_backbone.toolkit.benchmark.contenders import MODELS

from ..helpers import finish, messages, python, small, start
from .loading import assert_same_weights, loaded


def serialised(content, **options):
    buffer = io.BytesIO()
    torch.save(content, buffer, **options)
    return buffer.getvalue()


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, 'w') as archive:
        archive.writestr('model.pth', 'weights')
    return buffer.getvalue()


def torchscript():
    if not hasattr(torch.jit, 'trace'):
        pytest.skip('this torch writes no TorchScript')
    return torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save_to_buffer()


def safetensors_bytes():
    return pytest.importorskip('safetensors.torch').save(small().state_dict())


@pytest.mark.parametrize(
    'make, cause',
    [
        (lambda: b'', 'empty'),
        (lambda: b'\n<!DOCTYPE html><title>404</title>', 'HTML'),
        (lambda: b'version https://git-lfs.github.com/spec/v1\noid sha256:4d\n', 'Git LFS pointer'),
        (lambda: b'{"error": "Entry not found"}', 'JSON'),
        (lambda: b'Not Found', 'no checkpoint'),
        (lambda: serialised(small().state_dict())[:-999], 'truncated'),
        (
            lambda: serialised(small().state_dict(), _use_new_zipfile_serialization=False)[:-999],
            'truncated',
        ),
        (lambda: pickle.dumps(dict(model=small().state_dict()))[:-999], 'truncated'),
        (lambda: safetensors_bytes()[:-999], 'truncated'),
        (lambda: gzip.compress(b'weights'), 'gzip'),
        (zipped, 'zip archive'),
        (lambda: serialised(torch.nn.Linear(1, 1)), 'pickled torch.nn.modules.linear.Linear'),
        (torchscript, 'TorchScript'),
    ],
)
def test_what_is_no_checkpoint(make, cause, tmp_path):
    (tmp_path / 'bad.pth').write_bytes(make())
    with pytest.raises(CheckpointError, match=rf'bad\.pth .*{cause}'):
        loaded(tmp_path / 'bad.pth')


def test_a_missing_file_and_an_empty_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match='absent.pth does not exist'):
        loaded(tmp_path / 'absent.pth')
    with pytest.raises(CheckpointError, match='folder with none of model.safetensors'):
        loaded(tmp_path)


@pytest.mark.parametrize('name', ['weights.pth', 'weights.safetensors', 'no suffix'])
@pytest.mark.parametrize('make', [safetensors_bytes, lambda: serialised(small().state_dict())])
def test_the_content_decides_and_not_the_suffix(make, name, tmp_path):
    (tmp_path / name).write_bytes(make())
    assert_same_weights(loaded(tmp_path / name), small())


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


WRITERS = [
    serialised,
    functools.partial(serialised, _use_new_zipfile_serialization=False),
    pickle.dumps,
]


@pytest.mark.parametrize('write', WRITERS, ids=['zip', 'legacy', 'pickle'])
def test_no_code_runs(write, tmp_path):
    marker = str(tmp_path / 'ran')
    calls = [
        Call(os.mkdir, marker),
        Call(eval, f'open({marker!r}, "w")'),
        Call(getattr, Call(__import__, 'os'), 'mkdir'),
        Call(torch._tensor._rebuild_from_type_v2, os.mkdir, torch.Tensor, (marker,), {}),
    ]
    (tmp_path / 'a.pth').write_bytes(write(dict(model=small().state_dict(), extras=calls)))
    assert_same_weights(loaded(tmp_path / 'a.pth'), small())

    nested = Call(torch.storage._load_from_bytes, WRITERS[1](calls))
    (tmp_path / 'b.pth').write_bytes(write(dict(model=small().state_dict(), extras=nested)))
    assert_same_weights(loaded(tmp_path / 'b.pth'), small())
    assert not os.path.exists(marker)


def test_training_state_comes_back_whole_but_for_a_config_that_resume_would_run(save, log):
    content = dict(
        meta=dict(config='raise SystemExit', dataset_meta=ConfigDict(classes=('a',))),
        history=HistoryBuffer([1.0, 3.0], [1, 1]),
        milestones=collections.Counter([8, 11]),
        numbers=[
            np.float32(0.5),
            np.arange(3),
            {1},
            b'x',
            torch.float16,
            torch.nn.Parameter(torch.ones(1)),
        ],
    )
    read = CheckpointLoader.load_checkpoint(save(content))
    assert 'objects' not in messages(log)
    assert read['meta'] == dict(dataset_meta=dict(classes=('a',)))
    assert type(read['history']) is HistoryBuffer and read['history'].statistics('mean') == 2
    assert read['milestones'] == content['milestones']
    assert all(np.all(a == b) for a, b in zip(read['numbers'][:5], content['numbers']))
    assert checkpoint.load(save(read, 'again.pth'))['meta'] == read['meta']


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `tmp_path` on the loopback, and lists what was asked for."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            httpd.requests.append(self.path)

    httpd = http.server.ThreadingHTTPServer(
        ('127.0.0.1', 0), functools.partial(Handler, directory=tmp_path)
    )
    httpd.requests, httpd.url = [], f'http://127.0.0.1:{httpd.server_port}'
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'cache'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    threading.Thread(target=httpd.serve_forever, daemon=True).start()
    yield httpd
    httpd.shutdown()


@pytest.mark.slow
def test_ranks_that_start_together_download_once(server, save):
    save(small().state_dict())
    code = 'import sys; from swin_backbone.checkpoint import load; print(len(load(sys.argv[1])))'
    ranks = [start(sys.executable, '-c', code, f'{server.url}/weights.pth') for _ in range(3)]
    assert {finish(rank).split()[-1] for rank in ranks} == {str(len(small().state_dict()))}
    assert server.requests == ['/weights.pth']


def test_two_urls_with_one_file_name_stay_apart(server, save, tmp_path):
    for folder in 'ab':
        (tmp_path / folder).mkdir()
        save(dict(folder=folder), f'{folder}/model.pth')
    assert [checkpoint.load(f'{server.url}/{folder}/model.pth')['folder'] for folder in 'ab'] == [
        'a',
        'b',
    ]


def test_a_file_that_stock_has_cached_is_used(server, save, tmp_path):
    (tmp_path / 'cache/hub/checkpoints').mkdir(parents=True)
    save(small().state_dict(), 'cache/hub/checkpoints/swin.pth')
    assert_same_weights(loaded(f'{server.url}/swin.pth'), small())
    assert server.requests == []


def test_a_failed_download_is_named_and_not_kept(server, save, tmp_path):
    url = f'{server.url}/weights.pth'
    with pytest.raises(CheckpointError, match='weights.pth cannot be downloaded.*404'):
        loaded(url)
    (tmp_path / 'weights.pth').write_text('<html>Sign in</html>')
    with pytest.raises(CheckpointError, match='HTML'):
        loaded(url)
    save(small().state_dict())
    assert_same_weights(loaded(url), small())


def test_mmengines_named_models_go_through_the_same_reader(server, save, tmp_path, monkeypatch):
    save(dict(model=small().state_dict(), extra=Call(os.mkdir, str(tmp_path / 'ran'))))
    table = dict(swin=f'{server.url}/weights.pth')
    monkeypatch.setattr(mmengine_checkpoint, 'get_external_models', lambda: table)
    assert_same_weights(loaded('open-mmlab://swin'), small())
    assert not (tmp_path / 'ran').exists()
    with pytest.raises(CheckpointError, match='no model of that name'):
        loaded('open-mmlab://other')


PEAK_MEMORY = """
import re, sys
from swin_backbone import SwinBackbone
from swin_backbone.toolkit.benchmark.contenders import MODELS
def status(key):
    return 1024 * int(re.search(key + r':\\s*(\\d+)', open('/proc/self/status').read())[1])
model = SwinBackbone(**MODELS['L'], pretrained=sys.argv[1])
before = status('VmRSS')
model.init_weights()
print(status('VmHWM') - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')
@pytest.mark.parametrize('family', ['openmmlab', 'transformers'])
def test_swin_l_loads_within_twice_its_size(family, tmp_path):
    if family == 'openmmlab':
        torch.save(SwinBackbone(**MODELS['L']).state_dict(), file := tmp_path / 'large.pth')
    else:
        transformers = pytest.importorskip('transformers')
        config = transformers.SwinConfig(
            embed_dim=192, depths=[2, 2, 18, 2], num_heads=[6, 12, 24, 48]
        )
        transformers.SwinModel(config).save_pretrained(tmp_path)
        file = tmp_path / 'model.safetensors'
    used = int(python('-c', PEAK_MEMORY, file).split()[-1])
    print(f'{used / file.stat().st_size:.2f} times the file')
    assert used < 2 * file.stat().st_size


@pytest.mark.parametrize('protocol', [2, 5])
def test_plain_data_in_any_models_checkpoint_comes_back(protocol, save, log):
    data = [
        pathlib.Path('a/b'),
        pathlib.PureWindowsPath('c:/d'),
        range(2, 9, 3),
        bytearray(b'ab'),
        datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.timezone.utc),
        datetime.timedelta(3),
        decimal.Decimal('1.5'),
        fractions.Fraction(1, 3),
    ]
    sparse = [torch.eye(3).to_sparse(), torch.eye(3).to_sparse_csr()]
    read = CheckpointLoader.load_checkpoint(
        save(dict(data=data, sparse=sparse), pickle_protocol=protocol)
    )
    assert read['data'] == data and list(map(type, read['data'])) == list(map(type, data))
    for ours, theirs in zip(read['sparse'], sparse):
        assert ours.layout == theirs.layout and torch.equal(ours.to_dense(), torch.eye(3))
    assert 'objects' not in messages(log)


def test_an_object_that_is_not_rebuilt_is_named(save, log):
    read = CheckpointLoader.load_checkpoint(save(dict(meta=[argparse.Namespace(lr=1), os.mkdir])))
    assert read['meta'][0] == dict(lr=1)
    assert "['meta'][0] (argparse.Namespace), ['meta'][1] (" in messages(log)


def test_a_sparse_tensor_with_indices_beyond_its_size_is_refused(save):
    forged = torch.sparse_coo_tensor([[10**9]], [1.0], (3,), check_invariants=False)
    with pytest.raises(CheckpointError, match='damaged'):
        checkpoint.load(save(dict(weight=forged)))
