"""A small randomised Swin from each host. Every one maps images to a list of tensors."""

import copy
import importlib

import pytest
import torch
from torch import nn

from swin_backbone.hosts import accelerate, known

from ..helpers import assert_steps_close, randomise, step

SHAPE = dict(embed_dim=32, depths=[2, 2], num_heads=[2, 4])


class Maps(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        out = self.model(image)
        out = getattr(out, 'feature_maps', getattr(out, 'last_hidden_state', out))
        return [out] if torch.is_tensor(out) else list(out)


def timm(version=1, **options):
    models = pytest.importorskip('timm.models')
    kind = models.SwinTransformer if version == 1 else models.SwinTransformerV2
    usual = dict(img_size=64, window_size=4, strict_img_size=False, drop_path_rate=0.5)
    return kind(**{**SHAPE, **usual, **options}, global_pool='', num_classes=0)


def torchvision(version=1, **options):
    swin = pytest.importorskip('torchvision.models.swin_transformer')
    v2 = dict(block=swin.SwinTransformerBlockV2, downsample_layer=swin.PatchMergingV2)
    usual = dict(window_size=[4, 4], stochastic_depth_prob=0.5, **(v2 if version == 2 else {}))
    return swin.SwinTransformer([4, 4], **{**SHAPE, **usual, **options}).features


def transformers_config(family, **options):
    library = pytest.importorskip('transformers')
    usual = dict(image_size=64, window_size=4, drop_path_rate=0.5, out_indices=[1, 2])
    return getattr(library, f'{family}Config')(**{**SHAPE, **usual, **options})


def transformers(first, head='Backbone', family=None, **options):
    family = family or first
    config = transformers_config(family, **options)
    return getattr(importlib.import_module('transformers'), family + head)(config)


def openmmlab(library, **options):
    pytest.importorskip(library)
    swin = importlib.import_module(f'{library}.models.backbones.swin')
    usual = dict(embed_dims=32, depths=(2, 2), num_heads=(2, 4), strides=(4, 2), out_indices=(0, 1))
    return swin.SwinTransformer(**{**usual, 'window_size': 4, 'drop_path_rate': 0.5, **options})


HOSTS = {
    'transformers': (transformers, 'Swin'),
    'transformers-v2': (transformers, 'Swinv2'),
    'maskformer': (transformers, 'MaskFormerSwin'),
    'timm': (timm, 1),
    'timm-v2': (timm, 2),
    'torchvision': (torchvision, 1),
    'torchvision-v2': (torchvision, 2),
    'mmdet': (openmmlab, 'mmdet'),
    'mmseg': (openmmlab, 'mmseg'),
}
every_host = pytest.mark.parametrize('host', HOSTS)
every_library = pytest.mark.parametrize('host', ['transformers', 'timm', 'torchvision', 'mmdet'])


def build(host, **options):
    make, first = HOSTS[host]
    model = randomise(Maps(make(first, **options)))
    model.train()
    return model


def blocks(model):
    return list(filter(known.is_block, model.modules()))


def all_fused(host):
    """The steps of one call. transformers keeps its own stem."""
    stem = [] if HOSTS[host][0] is transformers else ['Patches']
    return stem + ['Branch'] * 4 + ['Patches'] + ['Branch'] * 4


def images(height=36, width=44, batch=3):
    return torch.randn(batch, 3, height, width, generator=torch.Generator().manual_seed(2))


def assert_alike(ours, theirs, image=None, **tolerances):
    """Outputs, gradients and the random numbers that are drawn."""
    image = images() if image is None else image
    results = [(step(model, image), torch.rand(1)) for model in (ours, theirs)]
    assert_steps_close(results[0][0], results[1][0], **tolerances)
    assert results[0][1] == results[1][1]


def assert_accelerates(model, image=None, **options):
    fast = accelerate(copy.deepcopy(model), **options)
    assert_alike(fast, model, image)
    return fast
