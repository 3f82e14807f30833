import logging
import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ['TRITON_INTERPRET'] = '1'  # read when the kernels are first imported

from mmengine.logging import MMLogger

from swin_backbone.ops import choice

from .helpers import forget_mmengines_globals


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    yield
    forget_mmengines_globals()
    choice._decide.cache_clear()
    choice._log_once.cache_clear()


@pytest.fixture
def log():
    """The records that reach mmengine's logger."""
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
