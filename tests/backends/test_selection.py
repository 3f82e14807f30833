import pytest
import torch

from swin_backbone.backends import Windows
from swin_backbone.backends.native import library
from swin_backbone.backends.selection import case_of, select

from . import samples


@pytest.mark.skipif(bool(library.obstacle()), reason='needs the native kernels')
@pytest.mark.parametrize(
    'requested, dtype, is_idle, expected',
    [
        ('auto', torch.bfloat16, True, 'portable'),
        ('auto', torch.bfloat16, False, 'native'),
        ('auto', torch.float32, True, 'native'),
        ('native', torch.bfloat16, True, 'native'),
    ],
)
def test_only_auto_minds_an_idle_amx(monkeypatch, requested, dtype, is_idle, expected):
    monkeypatch.setattr(library, 'leaves_amx_idle', lambda: is_idle)
    x, step = samples.branch(1, Windows((4, 4), (4, 4), (0, 0)), 2, 16)
    assert select(requested, case_of(step, x, dtype)) == expected
