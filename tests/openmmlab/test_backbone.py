"""What `SwinBackbone` adds to `Swin`."""

import logging

import pytest
import torch
from mmengine.hooks import EMAHook
from mmengine.runner import Runner, load_checkpoint

from swin_backbone import CheckpointError, Swin, SwinBackbone

from ..checkpoint.loading import assert_same_weights, prefixed
from ..helpers import SMALL, messages, small


@pytest.mark.parametrize('name', ['SwinBackbone', 'swin_backbone.SwinBackbone'])
@pytest.mark.parametrize('toolbox', ['mmengine', 'mmdet', 'mmseg'])
def test_is_registered(toolbox, name):
    registry = pytest.importorskip(f'{toolbox}.registry').MODELS
    assert type(registry.build(dict(SMALL, type=name))) is SwinBackbone


def test_ema_hook_swaps_in_the_averaged_weights(tmp_path):
    model, image = small().eval(), torch.randn(1, 3, 40, 40)
    runner, hook = Runner(model, str(tmp_path)), EMAHook()
    hook.before_run(runner)
    averaged = model(image)
    for parameter in model.parameters():
        parameter.data.mul_(1.5)
    assert not torch.allclose(model(image)[0], averaged[0])
    hook._swap_ema_parameters()
    assert all(map(torch.equal, model(image), averaged))


def test_it_is_a_swin_with_the_same_numbers():
    ours, plain, image = small().eval(), Swin(**SMALL).eval(), torch.randn(1, 3, 40, 40)
    plain.load_state_dict(ours.state_dict())
    assert isinstance(ours, Swin) and all(map(torch.equal, ours(image), plain(image)))


@pytest.mark.parametrize('loads', [None, 'init_weights', 'load_state_dict'])
def test_a_checkpoint_that_was_never_loaded_is_a_warning(loads, save, log):
    model = SwinBackbone(**SMALL, pretrained=save(small().state_dict()))
    if loads:
        getattr(model, loads)(*[small().state_dict()] * (loads == 'load_state_dict'))
    for _ in range(2):
        model(torch.randn(1, 3, 8, 8))
    warnings = [record.getMessage() for record in log if record.levelno == logging.WARNING]
    assert len(warnings) == (not loads) and all('call init_weights()' in w for w in warnings)


def test_a_head_alone_loads_as_a_state_dict_but_not_as_a_file(save):
    model = torch.nn.ModuleDict(dict(backbone=SwinBackbone(**SMALL), head=torch.nn.Linear(2, 2)))
    head = prefixed('head.', model.head.state_dict())
    missing = model.load_state_dict(head, strict=False).missing_keys
    assert missing == list(prefixed('backbone.', model.backbone.state_dict()))
    with pytest.raises(CheckpointError, match=r'head\.pth has no weights'):
        load_checkpoint(model, save(head, 'head.pth'))


def test_a_file_that_lacks_one_tensor_stops_load_from(save):
    model, state = torch.nn.ModuleDict(dict(backbone=small())), small().state_dict()
    del state['stages.1.blocks.0.norm1.bias']
    with pytest.raises(CheckpointError, match='lacks stages.1.blocks.0.norm1.bias'):
        load_checkpoint(model, save(prefixed('backbone.', state)))


def test_a_file_of_a_few_tensors_is_a_warning(save, log):
    load_checkpoint(small(), save({'norm1.bias': torch.ones(64)}, 'few.pth'))
    assert 'few.pth sets 1 of its' in messages(log)


def test_built_empty_it_takes_a_checkpoint_and_fills_the_rest(save):
    source = small(out_indices=(3,))
    with torch.device('meta'):
        model = SwinBackbone(**SMALL, pretrained=save(source.state_dict()))
    for tensor in model.to_empty(device='cpu').parameters():
        tensor.data.fill_(torch.nan)
    model.init_weights()
    assert_same_weights(model.stages, source.stages)
    assert model.norm0.weight.eq(1).all()
