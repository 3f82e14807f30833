import torch

from swin_backbone import SwinBackbone

from ..helpers import SMALL


def loaded(location, prefix=None, **options):
    init_cfg = dict(type='Pretrained', checkpoint=location, prefix=prefix)
    model = SwinBackbone(**{**SMALL, **options}, init_cfg=init_cfg)
    model.init_weights()
    return model.eval()


def prefixed(prefix, tensors):
    return {prefix + key: value for key, value in tensors.items()}


def assert_same_weights(ours, theirs):
    ours, theirs = ours.state_dict(), theirs.state_dict()
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[key], theirs[key]) for key in theirs)
