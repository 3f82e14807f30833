import shutil

import pytest

from ..folders import write_coco_and_masks
from ..helpers import command
from .runs.tiny import write_tiny


@pytest.fixture
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope='session')
def data(tmp_path_factory):
    """No test changes it."""
    return write_coco_and_masks(tmp_path_factory.mktemp('shared') / 'my data')


@pytest.fixture
def tiny(tmp_path, data):
    return lambda extra='': write_tiny(tmp_path, data, extra)


@pytest.fixture(scope='session')
def original(tmp_path_factory, data):
    root = tmp_path_factory.mktemp('original')
    command('train', write_tiny(root, data), '--data', data, '--work-dir', root / 'run')
    files = root.rglob('*.pth')
    before = {file: file.read_bytes() for file in files}
    yield root / 'run'
    assert before == {file: file.read_bytes() for file in before}, 'a copy changed its original'


@pytest.fixture
def finished(original, work):
    """A copy of a run of four steps with `--data`, which has checkpoints at 2 and 4."""
    return shutil.copytree(original, work)
