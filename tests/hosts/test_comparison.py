"""A user can see what `accelerate` did."""

import copy
import logging

import pytest
import torch

from swin_backbone import Swin, accelerate, compare
from swin_backbone.backends.native import library
from swin_backbone.errors import UsageError
from swin_backbone.hosts import switched

from ..helpers import SMALL, python
from . import copies
from .models import blocks, build, images
from .test_tools import anatomy, with_lora

PATH = 'portable' if library.obstacle() else 'native'


def without_line(cause):
    return cause and cause.partition(' (')[0]


def test_accelerate_logs_one_line(caplog):
    model = build('timm')
    blocks(model)[0].mlp.act = torch.nn.Mish()
    with caplog.at_level(logging.INFO, 'swin_backbone'):
        accelerate(model)
    assert caplog.messages[-1] == f'accelerate: 3 of 4 blocks, {PATH} path on cpu'


def test_the_line_is_shown_where_nobody_has_set_up_logging(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, 'handlers', [])
    accelerate(build('torchvision'), backend='portable')
    assert capsys.readouterr().err == 'accelerate: 4 of 4 blocks, portable path on cpu\n'


def test_compare_says_what_is_fused_and_why_not_and_changes_nothing():
    model, x = copies.detector(shape=(2, 3, 96, 96))
    blocks(model)[0].mlp.act = torch.nn.ReLU()
    blocks(model)[1].norm1.register_forward_hook(lambda *_: None)
    before, weights = anatomy(model), copy.deepcopy(model.state_dict())
    random = torch.get_rng_state()
    found = compare(model, x)
    assert {part.name: (part.path, without_line(part.cause)) for part in found.parts} == {
        'model.patch_embed': (PATH, None),
        'model.layers.0.downsample': (PATH, None),
        'model.layers.0.blocks.0': (PATH, 'its MLP has relu'),
        'model.layers.0.blocks.1': (None, 'it calls norm1, which has a hook'),
        'model.layers.1.blocks.0': (PATH, None),
        'model.layers.1.blocks.1': (PATH, None),
    }
    assert 0 < found.difference < 1e-4 and 0 < found.gradient_difference < 1e-3
    memory = found.peak_bytes
    assert x.nbytes < memory['training'].after < 0.9 * memory['training'].before
    assert memory['inference'].before < memory['training'].before
    assert f'Fused: 2 of 4 blocks, 1 of 1 merges, 1 of 1 stems, {PATH} path\n' in str(found)
    assert 'Not fused: model.layers.0.blocks.1: it calls norm1, which has a' in str(found)
    assert anatomy(model) == before and not any(map(switched.is_switched, model.modules()))
    assert torch.equal(torch.get_rng_state(), random)
    assert all(map(torch.equal, model.state_dict().values(), weights.values()))


def test_compare_takes_an_accelerated_model_with_lora_and_named_inputs():
    model = accelerate(with_lora(build('transformers', head='Model').model, ['q_proj'])).eval()
    found = compare(model, pixel_values=images())
    causes = [part.cause for part in found.parts if part.role == 'block']
    assert len(causes) == 4 and all('q_proj is a peft' in cause for cause in causes)
    assert list(found.seconds) == ['inference'] and 0 < found.difference < 1e-4
    assert all(map(switched.is_switched, blocks(model)))


def test_compare_shows_a_difference_that_is_there():
    model = build('timm').eval()
    model.register_forward_hook(
        lambda m, _, out: [out[0] * (2 - switched.is_switched(blocks(m)[0]))]
    )
    assert compare(model, images()).difference == pytest.approx(0.5, abs=1e-4)


def test_compare_refuses_what_it_cannot_judge():
    with pytest.raises(UsageError, match='our own Swin'):
        compare(Swin(**SMALL), images())
    with pytest.raises(UsageError, match='compare takes a torch.nn.Module'):
        compare('swin', images())


def test_compare_prints_nothing_of_its_own():
    code = """
import torch, torchvision, swin_backbone
model = torchvision.models.SwinTransformer([4, 4], 16, [2], [1], [4, 4]).eval()
swin_backbone.compare(model, torch.randn(1, 3, 32, 32))
"""
    assert python('-c', code) == ''
