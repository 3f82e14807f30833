"""Small models from real copies of the authors' code, as they are published or with edits."""

import importlib
import importlib.util
import os
import sys
import types
from itertools import count
from pathlib import Path

import pytest
import torch
from torch import nn

from ..helpers import ROOT, randomise

# `make test` puts these packages here, without what they depend on, and off the import path:
# mmdet would import mmpretrain.
FOLDER = Path(sys.prefix) / 'copies'
SHAPE = dict(embed_dim=32, depths=[2, 2], num_heads=[2, 4], window_size=4, drop_path_rate=0.5)
_numbers = count()


def library(file, *edits):
    """A Python file as a module under a new name, after each (old, new) of `edits`."""
    if not Path(file).exists():
        pytest.skip(f'needs {file}')
    source = Path(file).read_text()
    for old, new in edits:
        assert old in source, old
        source = source.replace(old, new)
    module = types.ModuleType(f'copy_{next(_numbers)}')
    sys.modules[module.__name__] = module
    exec(compile(source, file, 'exec'), vars(module))
    return module


def public(name, *edits):
    """A file of a repository that is no package, from the folder of test data."""
    return library(
        Path(os.environ.get('SWIN_TEST_DATA', ROOT.parent / 'shared/data')) / 'swin-copies' / name,
        *edits,
    )


class Outputs(nn.Module):
    """Calls a method of the model, and gives a list of tensors."""

    def __init__(self, model, method='__call__'):
        super().__init__()
        self.model, self.method = model, method

    def forward(self, x):
        out = getattr(self.model, self.method)(x)
        return [out] if torch.is_tensor(out) else list(out.values() if type(out) is dict else out)


def ready(model, shape, method='__call__'):
    """The randomised model in training mode, and an input for it."""
    model = randomise(Outputs(model, method))
    model.train()
    return model, torch.randn(shape, generator=torch.Generator().manual_seed(2))


def detector_code(*edits):
    return library(FOLDER / 'transparent_background/backbones/SwinTransformer.py', *edits)


def detector(*edits, code=None, shape=(3, 3, 35, 45), **options):
    kind = (code or detector_code(*edits)).SwinTransformer
    return ready(kind(**{**SHAPE, 'out_indices': (0, 1), **options}), shape)


def grounding_dino():
    file = FOLDER / 'groundingdino/models/GroundingDINO/backbone/swin_transformer.py'
    code = library(file, ('from groundingdino.util.misc import NestedTensor', 'NestedTensor = 0'))
    return ready(code.SwinTransformer(**SHAPE, out_indices=(0, 1)), (3, 3, 35, 45), 'forward_raw')


def spandrel(name, shape=(2, 3, 12, 8), **options):
    pytest.importorskip('spandrel')
    kind = getattr(importlib.import_module(f'spandrel.architectures.{name}'), name)
    usual = dict(SHAPE, img_size=8, embed_dim=20, depths=[2], num_heads=[2], upscale=2)
    return ready(kind(**{**usual, 'upsampler': 'pixelshuffle', **options}), shape)


def swinir_code(*edits):
    file = Path(pytest.importorskip('spandrel').__file__).parent
    padding = ('from ...__arch_helpers', 'from spandrel.architectures.__arch_helpers')
    return library(file / 'architectures/SwinIR/__arch/SwinIR.py', padding, *edits)


def swinir(*edits, shape=(2, 3, 12, 8)):
    options = dict(SHAPE, img_size=8, embed_dim=20, depths=[2], num_heads=[2])
    return ready(swinir_code(*edits).SwinIR(**options), shape)


def monai(shape, **options):
    swin = pytest.importorskip('monai.networks.nets.swin_unetr').SwinTransformer
    axes = len(shape) - 2
    usual = dict(depths=[2] * 4, num_heads=[1, 2, 2, 4], drop_path_rate=0.5, spatial_dims=axes)
    return ready(swin(1, 8, (3,) * axes, (2,) * axes, **usual, **options), shape)


def torchvision_video(shape=(2, 3, 10, 12, 28)):
    video = pytest.importorskip('torchvision.models.video.swin_transformer')
    model = video.SwinTransformer3d([2, 4, 4], 16, [2, 2], [1, 2], [4, 3, 3], 4.0, 0, 0, 0.5, 5)
    return ready(model, shape)


def openmmlab_file(name):
    """A module of mmpretrain or mmaction2. Their `__init__` files would import every model."""
    package = name.partition('.')[0]
    if not (FOLDER / package).exists():
        pytest.skip(f'needs {package}')
    hollow = [package, f'{package}.models', f'{package}.models.backbones']
    for each in hollow:
        _loaded.setdefault(each, types.ModuleType(each)).__path__ = [
            str(FOLDER.joinpath(*each.split('.')))
        ]
    sys.modules.update(_loaded)
    try:
        if package == 'mmpretrain':
            sys.modules[package].__version__ = '1.2.0'
            importlib.import_module('mmpretrain.utils.dependency').WITH_MULTIMODAL = False
        return importlib.import_module(name)
    finally:
        ours = [each for each in sys.modules if each.partition('.')[0] == package]
        _loaded.update({each: sys.modules.pop(each) for each in ours})


_loaded = {}


def mmpretrain(version=1, shape=(3, 3, 35, 45), **options):
    code = openmmlab_file('mmpretrain.models.backbones.swin_transformer' + '_v2' * (version == 2))
    arch = dict(embed_dims=32, depths=[2, 2, 2, 2], num_heads=[2, 2, 4, 4])
    usual = dict(window_size=4, drop_path_rate=0.5, pad_small_map=True, out_indices=(0, 1, 3))
    if version == 2:
        model = code.SwinTransformerV2(
            dict(arch, extra_norm_every_n_blocks=2), **{**usual, **options}
        )
    else:
        model = code.SwinTransformer(arch, **{**usual, **options})
    return ready(model, shape)


def mmaction():
    code = openmmlab_file('mmaction.models.backbones.swin')
    arch = dict(embed_dims=16, depths=[2] * 4, num_heads=[1, 2, 2, 4])
    model = code.SwinTransformer3D(arch, window_size=(4, 3, 3), drop_path_rate=0.5)
    return ready(model, (2, 3, 10, 12, 28))


def classifier(file, kind):
    model = getattr(public(file), kind)(img_size=32, num_classes=5, **SHAPE)
    return ready(model, (3, 3, 32, 32))


def swin_unet():
    shape = dict(SHAPE, depths=[2] * 4, num_heads=[1, 2, 2, 4], embed_dim=16, window_size=2)
    return ready(public('swinunet.py').SwinTransformerSys(img_size=64, **shape), (2, 3, 64, 64))


def birefnet(sdpa):
    config = f'import types; Config = lambda: types.SimpleNamespace(SDPA_enabled={sdpa})'
    return detector(code=public('birefnet.py', ('from config import Config', config)))


def mask2former():
    registry = 'from detectron2.modeling import BACKBONE_REGISTRY, Backbone, ShapeSpec'
    edits = (registry, 'Backbone = object'), ('@BACKBONE_REGISTRY.register()', '')
    return detector(code=public('m2f.py', *edits))


def swinir_of_its_authors():
    options = dict(SHAPE, img_size=8, embed_dim=20, depths=[2], num_heads=[2])
    return ready(public('swinir.py').SwinIR(**options), (2, 3, 12, 8))
