import importlib
from types import SimpleNamespace

import pytest

from swin_backbone.mmcv_ops.extension import ENTRY_POINTS

from . import oracles

MODULES = 'nms roi_align focal_loss multi_scale_deform_attn modulated_deform_conv'.split()


@pytest.fixture(autouse=True)
def use(monkeypatch):
    """Makes mmcv's functions call this extension. At first it is ours, whatever is installed."""

    def use(extension=None):
        for name in MODULES:
            module = importlib.import_module(f'mmcv.ops.{name}')
            monkeypatch.setattr(module, 'ext_module', extension or SimpleNamespace(**ENTRY_POINTS))

    use()
    return use


@pytest.fixture(scope='session')
def compiled(tmp_path_factory):
    return oracles.compiled_for_the_cpu(tmp_path_factory.mktemp('compiled'))


@pytest.fixture(scope='session')
def cuda_kernels(tmp_path_factory):
    return oracles.cuda_kernels_on_the_cpu(tmp_path_factory.mktemp('kernels'))


@pytest.fixture(params=['cpu', pytest.param('cuda', marks=pytest.mark.gpu)])
def device(request):
    return request.param
