import pytest
from mmengine.device import utils

from swin_backbone import checkpoint

from ..helpers import command, refusal

pytestmark = pytest.mark.usefixtures('in_a_scratch_folder')


@pytest.mark.parametrize('flags', [(), ('--device', 'cpu')], ids=['default', 'cpu'])
def test_our_device_is_used_and_not_the_one_that_mmengine_found(flags, tiny, work, monkeypatch):
    """As on Apple silicon, where it takes `mps`. Here it takes a device that holds no numbers."""
    monkeypatch.setattr(utils, 'DEVICE', 'meta')
    command('train', tiny(), '--work-dir', work, *flags)
    command('test', work, *flags)
    assert checkpoint.load(work / 'best.pth')['meta']['validation']['scores']['aAcc'] > 0
    assert utils.DEVICE == 'meta'


@pytest.mark.parametrize('name', ['gpu', 'cuda:99'])
def test_a_device_that_cannot_be_used_is_named(name, tiny, original, work):
    for arguments in (('train', tiny(), '--work-dir', work), ('test', original)):
        assert f'--device {name} cannot be used' in refusal(*arguments, '--device', name)
    assert not work.exists()
