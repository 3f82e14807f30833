import pytest
import torch

from swin_backbone.backends import Windows
from swin_backbone.backends.native import library
from swin_backbone.backends.selection import case_of, select

from . import samples


@pytest.mark.skipif(bool(library.obstacle()), reason='needs the native kernels')
@pytest.mark.parametrize(
    'requested, dtype, has_amx, uses_amx, expected',
    [
        ('auto', torch.bfloat16, True, False, 'portable'),
        ('auto', torch.bfloat16, True, True, 'native'),
        ('auto', torch.bfloat16, False, False, 'native'),
        ('auto', torch.float32, True, False, 'native'),
        ('native', torch.bfloat16, True, False, 'native'),
    ],
)
def test_only_auto_minds_an_idle_amx(monkeypatch, requested, dtype, has_amx, uses_amx, expected):
    monkeypatch.setattr('swin_backbone.processor.has', lambda flag: has_amx)
    monkeypatch.setattr(library, 'uses_amx', lambda: uses_amx)
    x, step = samples.branch(1, Windows((4, 4), (4, 4), (0, 0)), 2, 16)
    assert select(requested, case_of(step, x, dtype)) == expected
