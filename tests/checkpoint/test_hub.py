"""`hf-hub:` names, through the real client, against a local server that acts as the hub."""

import hashlib
import http.server
import json
import threading

import pytest
import torch

from swin_backbone import CheckpointError, Swin, checkpoint

from .loading import assert_same_weights

constants = pytest.importorskip('huggingface_hub.constants')
transformers = pytest.importorskip('transformers')

NAME = 'hf-hub:owner/swin'
FIRST, SECOND = 'a' * 40, 'b' * 40


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves files and nothing else. Like some mirrors, it cannot list a repository."""

    def do_GET(self):
        hub = self.server
        revision, _, name = self.path.removeprefix('/owner/swin/resolve/').partition('/')
        commit = hub.branches.get(revision, revision)
        file = hub.root / commit / name
        headers, body = {}, b''
        if hub.refuses(name):
            status = 403
        elif self.path.startswith('/owner/swin/') and file.is_file():
            status, body = 200, file.read_bytes()
            headers = {'X-Repo-Commit': commit, 'ETag': hashlib.sha256(body).hexdigest()}
        else:
            status = 404
            if not hub.is_mirror:
                cause = 'Entry' if (hub.root / commit).is_dir() else 'Revision'
                headers = {'X-Repo-Commit': commit, 'X-Error-Code': f'{cause}NotFound'}
        self.send_response(status)
        for key, value in {**headers, 'Content-Length': len(body)}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == 'GET':
            self.wfile.write(body)
            hub.downloaded(name)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = http.server.ThreadingHTTPServer(('127.0.0.1', 0), Handler)
    hub.root, hub.branches, hub.is_mirror = tmp_path, {'main': FIRST}, False
    hub.refuses = hub.downloaded = lambda name: False
    address = f'http://127.0.0.1:{hub.server_port}'
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, 'HUGGINGFACE_CO_URL_TEMPLATE', template)
    monkeypatch.setattr(constants, 'ENDPOINT', address)
    monkeypatch.setattr(constants, 'HF_HUB_CACHE', str(tmp_path / 'cache'))
    monkeypatch.setattr(constants, 'HF_HUB_OFFLINE', False)
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    yield hub
    hub.shutdown()
    hub.server_close()


def publish(hub, commit=FIRST, sharded=False, pickled=False):
    """Returns the model as read from the published folder itself."""
    folder = hub.root / commit
    config = transformers.SwinConfig(embed_dim=8, depths=[2, 2], num_heads=[1, 2])
    model = transformers.SwinModel(config)
    model.save_pretrained(folder, max_shard_size='20KB' if sharded else '1GB')
    assert (folder / 'model.safetensors.index.json').exists() == sharded
    if pickled:  # as transformers wrote them before version 5
        for file in folder.glob('*.safetensors'):
            torch.save(checkpoint.load(file), folder / f'pytorch_{file.stem}.bin')
            file.unlink()
        for file in folder.glob('*.index.json'):
            text = file.read_text().replace('"model-', '"pytorch_model-')
            (folder / 'pytorch_model.bin.index.json').write_text(text.replace('safetensors', 'bin'))
            file.unlink()
    return Swin.from_pretrained(folder)


@pytest.mark.parametrize('is_mirror', [False, True])
@pytest.mark.parametrize('pickled', [False, True])
@pytest.mark.parametrize('sharded', [False, True])
def test_each_layout_loads_and_then_needs_no_hub(sharded, pickled, is_mirror, hub, monkeypatch):
    published, hub.is_mirror = publish(hub, sharded=sharded, pickled=pickled), is_mirror
    assert_same_weights(Swin.from_pretrained(NAME), published)
    hub.refuses = lambda name: True
    assert_same_weights(Swin.from_pretrained(NAME), published)
    monkeypatch.setattr(constants, 'HF_HUB_OFFLINE', True)
    assert_same_weights(Swin.from_pretrained(NAME), published)


def test_a_revision_is_followed(hub):
    first, second = publish(hub), publish(hub, SECOND)
    assert_same_weights(Swin.from_pretrained(NAME), first)
    hub.branches.update(main=SECOND, old=FIRST)
    for revision, right in [('', second), ('@old', first), (f'@{FIRST}', first)]:
        assert_same_weights(Swin.from_pretrained(NAME + revision), right)
    with pytest.raises(CheckpointError, match='(?s)swin@typo cannot be downloaded.*Revision Not'):
        checkpoint.load(f'{NAME}@typo')


def test_shards_come_from_the_commit_of_their_index(hub):
    first, _ = publish(hub, sharded=True), publish(hub, SECOND, sharded=True)
    hub.downloaded = lambda name: name.endswith('index.json') and hub.branches.update(main=SECOND)
    assert_same_weights(Swin.from_pretrained(NAME), first)


def test_a_config_out_of_reach_is_not_taken_for_none(hub):
    publish(hub)
    hub.refuses = lambda name: name == 'config.json'
    with pytest.raises(CheckpointError, match=r'swin cannot be downloaded: .*config\.json'):
        Swin.from_pretrained(NAME)


def test_a_repository_needs_no_config(hub, monkeypatch):
    published = publish(hub)
    (hub.root / FIRST / 'config.json').unlink()
    assert_same_weights(Swin.from_pretrained(NAME), published)
    monkeypatch.setattr(constants, 'HF_HUB_OFFLINE', True)
    assert_same_weights(Swin.from_pretrained(NAME), published)


def test_no_weights_and_no_connection_are_told_apart(hub, monkeypatch):
    hub.is_mirror = True
    with pytest.raises(CheckpointError, match=r'swin does not exist, or has none of model\.safe'):
        checkpoint.load(NAME)
    monkeypatch.setattr(constants, 'HF_HUB_OFFLINE', True)
    with pytest.raises(CheckpointError, match='swin cannot be downloaded: .*offline mode'):
        checkpoint.load(NAME)


@pytest.mark.parametrize(
    'index, cause',
    [
        ('{"weight_map": ', r'swin/model\.safetensors\.index\.json cannot be read'),
        (json.dumps({'weight_map': {'a': 'gone.bin'}}), r'swin/gone\.bin cannot be read: No such'),
    ],
)
def test_a_faulty_index_is_named(index, cause, hub):
    publish(hub, sharded=True)
    (hub.root / FIRST / 'model.safetensors.index.json').write_text(index)
    with pytest.raises(CheckpointError, match=cause):
        checkpoint.load(NAME)
