import logging
import os

import pytest
import torch

os.environ['ORT_DISABLE_TELEMETRY'] = '1'  # read when ONNX Runtime is imported
if not torch.cuda.is_available():
    os.environ['TRITON_INTERPRET'] = '1'  # read when the kernels are first imported

from mmengine.logging import MMLogger

from swin_backbone import log as messages_of_ours
from swin_backbone.backends import selection
from swin_backbone.checkpoint import hub
from swin_backbone.errors import CheckpointError
from swin_backbone.openmmlab.logs import log_through_mmengine

from .folders import config, folder, real_data, voc, work  # noqa: F401
from .helpers import forget_mmengines_globals


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    yield
    forget_mmengines_globals()
    selection.select.cache_clear()
    selection._failed.clear()
    messages_of_ours._said.clear()
    messages_of_ours.logger.handlers.clear()
    messages_of_ours.logger.propagate = True
    messages_of_ours.logger.setLevel(logging.NOTSET)


@pytest.fixture
def log():
    """The records that reach mmengine's logger."""
    log_through_mmengine()
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logger = MMLogger.get_current_instance()
    logger.addHandler(handler)
    yield records
    logger.removeHandler(handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker('gpu') and not torch.cuda.is_available():
        pytest.skip('needs an NVIDIA GPU')


@pytest.fixture
def save(tmp_path):
    def save(content, name='weights.pth', **options):
        torch.save(content, tmp_path / name, **options)
        return str(tmp_path / name)

    return save


@pytest.fixture(scope='session')
def imagenet():
    """Where the released Swin-T is."""
    location = 'hf-hub:microsoft/swin-tiny-patch4-window7-224'
    try:
        hub.download_weights(location)  # and nothing more: a broken reader must fail, not skip
        hub.download_first(location, ('config.json',))
    except CheckpointError as error:
        pytest.skip(str(error))
    return location


@pytest.fixture(scope='session')
def imagenet_folder(imagenet):
    """The same files for transformers. By name, it would need the hub's answer at every load."""
    return hub.download_weights(imagenet)
