"""Small models around other people's deformable attention and convolution."""

import importlib
import os
import sys
import types
from pathlib import Path

import pytest
import torch
from torch import nn

from ..helpers import ROOT

WHOLE = Path(os.environ.get('SWIN_TEST_DATA', ROOT.parent / 'shared/data')) / 'swin-copies/whole'


class SelfAttending(nn.Module):
    """An image becomes two levels of tokens, for an attention or a layer of any signature."""

    def __init__(self, inner, call=None, width=8, anchor_width=2):
        super().__init__()
        self.inner, self.call, self.anchor_width = inner, call or by_name, anchor_width
        self.levels = nn.ModuleList([nn.Conv2d(3, width, side, side) for side in (2, 4)])

    def forward(self, image):
        maps = [level(image) for level in self.levels]
        tokens = torch.cat([x.flatten(2).mT for x in maps], 1)
        sizes = torch.tensor([x.shape[2:] for x in maps], device=image.device)
        starts = sizes.prod(1).cumsum(0) - sizes.prod(1)
        shape = (*tokens.shape[:2], 2, self.anchor_width)
        anchors = torch.rand(shape, generator=torch.Generator().manual_seed(3)).to(image)
        is_padding = (torch.arange(tokens.shape[1]) % 7 == 6).expand(shape[:2]).to(image.device)
        return [self.call(self.inner, tokens, anchors, sizes, starts, is_padding)]


def by_name(attention, tokens, anchors, sizes, starts, is_padding):
    """As mmcv's and Grounding DINO's are called."""
    levels = dict(spatial_shapes=sizes, level_start_index=starts, key_padding_mask=is_padding)
    return attention(tokens, query_pos=tokens.cos(), reference_points=anchors, **levels)


def as_detr(attention, tokens, anchors, sizes, starts, is_padding):
    return attention(tokens.cos(), anchors, tokens, sizes, starts, is_padding)


def package(name, folder, monkeypatch):
    """Make a folder of the test data importable under a name, until the test ends."""
    if not folder.exists():
        pytest.skip(f'needs {folder}')
    before = set(sys.modules)
    hollow(name, monkeypatch).__path__ = [str(folder)]

    def load(module):
        found = importlib.import_module(f'{name}.{module}')
        for new in set(sys.modules) - before:
            if new.startswith(f'{name}.'):
                monkeypatch.setitem(sys.modules, new, sys.modules.pop(new))
        return found

    return load


def hollow(name, monkeypatch, **names):
    module = types.ModuleType(name)
    vars(module).update(names)
    monkeypatch.setitem(sys.modules, name, module)
    return module


def mask2former_code(monkeypatch):
    """Its pixel decoder's file, without detectron2, which the encoder does not use."""
    load = package('m2f.pixel_decoder', WHOLE / 'mask2former', monkeypatch)
    registry = types.SimpleNamespace(register=lambda: lambda kind: kind)
    for name, names in {
        'm2f': {},
        'm2f.transformer_decoder': {},
        'm2f.transformer_decoder.position_encoding': dict(PositionEmbeddingSine=None),
        'm2f.transformer_decoder.transformer': dict(
            _get_clones=None, _get_activation_fn=lambda name: torch.nn.functional.relu
        ),
        'fvcore': {},
        'fvcore.nn': {},
        'fvcore.nn.weight_init': {},
        'detectron2': {},
        'detectron2.config': dict(configurable=lambda function: function),
        'detectron2.layers': dict(Conv2d=None, ShapeSpec=object, get_norm=None),
        'detectron2.modeling': dict(SEM_SEG_HEADS_REGISTRY=registry),
    }.items():
        hollow(name, monkeypatch, **names).__path__ = []
    return load('msdeformattn')
