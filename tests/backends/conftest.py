from typing import NamedTuple

import pytest
import torch

from swin_backbone.backends.native import library
from swin_backbone.backends.portable import branch, chunk_attention, chunks

from ..helpers import require_triton
from .samples import assert_like_reference

GPU = torch.cuda.is_available()


class Setting(NamedTuple):
    name: str
    device: str = 'cpu'

    @property
    def is_interpreted(self):
        return self == ('triton', 'cpu')

    def check(self, x, step, dtype=torch.float32, **options):
        if dtype == torch.float16 and self.device == 'cpu' and torch.__version__ < '2.2':
            pytest.skip('this torch has no fp16 on the CPU')
        if dtype == torch.float16 and self.name == 'native':
            pytest.skip('the native kernels leave fp16 to the portable path')
        assert_like_reference(self.name, x, step, dtype, self.device, **options)


def pytest_itemcollected(item):
    """These take the interpreter too long for CI."""
    options = item.callspec.params if hasattr(item, 'callspec') else {}
    is_long = (
        item.originalname == 'test_random_steps' or item.path.name == 'test_unstandard_tensors.py'
    )
    if options.get('backend') == 'triton' and is_long and not GPU:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(params=['native', 'native avx2', 'portable', 'portable as on a GPU', 'triton'])
def backend(request, monkeypatch):
    """Every back end, in every way that this machine can run it."""
    name, _, way = request.param.partition(' ')
    if name == 'native':
        if library.obstacle() or (way and way not in list(library.built())[1:]):
            pytest.skip(library.obstacle() or f'{way} is the default here, or absent')
        chosen = library.load(way or None)
        monkeypatch.setattr(library, 'load', lambda: chosen)
    if name == 'triton':
        require_triton()
        if not GPU:  # it has tests of its own, and takes the interpreter seconds for each shape
            monkeypatch.setattr('swin_backbone.backends.triton.self_check.check', lambda case: None)
    if way == 'as on a GPU' and not GPU:
        for module in (branch, chunk_attention, chunks):
            monkeypatch.setattr(module, 'suits_cache', lambda x: False)
    return Setting(name, 'cuda' if GPU and (name == 'triton' or way == 'as on a GPU') else 'cpu')
