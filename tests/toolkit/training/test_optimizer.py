"""The merged and fused step, against torch's own on mmengine's groups."""

import copy

import pytest
import torch
from mmengine.optim import CosineAnnealingLR, LinearLR, LinearMomentum, build_optim_wrapper
from mmengine.runner import Runner

from swin_backbone import checkpoint
from swin_backbone.toolkit.runs.opening import load_config
from swin_backbone.toolkit.training.optimizer import merge_steps
from swin_backbone.torch_internals import TorchDispatchMode

from ...helpers import command, forget_mmengines_globals, small
from ...openmmlab.models import build, narrow
from ..recipes.configs import load

ADAMW = dict(type='AdamW', lr=0.01, weight_decay=0.1)
BY_KIND = dict(paramwise_cfg=dict(norm_decay_mult=0, custom_keys=dict(bias_table=dict(lr_mult=3))))
BY_LAYER = dict(constructor='SwinLayerDecay', paramwise_cfg=dict(decay_rate=0.8))


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))


class Training:
    """An optimizer and its schedulers, fed with seeded gradients."""

    def __init__(self, settings, merges):
        backbone = small(embed_dims=8, depths=(1, 1), num_heads=(1, 1), out_indices=(0, 1))
        self.model = torch.nn.ModuleDict(dict(backbone=backbone))
        self.wrapper = wrapper = build_optim_wrapper(self.model, settings)
        if merges:
            merge_steps(wrapper.optimizer)
        self.schedulers = [
            LinearLR(wrapper, start_factor=0.1, end=3, by_epoch=False),
            CosineAnnealingLR(wrapper, T_max=8, eta_min=1e-3, by_epoch=False),
            LinearMomentum(wrapper, start_factor=0.9, end=5, by_epoch=False),
        ]

    def take(self, steps):
        for step in steps:
            torch.manual_seed(step)
            for index, weight in enumerate(self.model.parameters()):
                weight.grad = torch.randn(weight.shape) if (index + step) % 5 else None
            self.wrapper.step()
            for scheduler in self.schedulers:
                scheduler.step()
        return self

    def continue_from(self, other):
        for ours, theirs in zip(self.parts(), other.parts()):
            ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
        return self

    def parts(self):
        return self.model, self.wrapper, *self.schedulers

    def assert_equals(self, other):
        ours, theirs = self.wrapper.state_dict(), other.wrapper.state_dict()
        assert ours.keys() == theirs.keys() and ours['param_groups'] == theirs['param_groups']
        close = dict(rtol=1e-5, atol=1e-6)
        torch.testing.assert_close(ours['state'], theirs['state'], **close)
        torch.testing.assert_close(self.model.state_dict(), other.model.state_dict(), **close)


@pytest.mark.parametrize(
    'settings',
    [
        dict(BY_KIND, optimizer=ADAMW, clip_grad=dict(max_norm=1)),
        dict(BY_LAYER, optimizer=ADAMW),
        dict(BY_KIND, optimizer=dict(ADAMW, foreach=True)),
        dict(BY_KIND, optimizer=dict(ADAMW, type='Adam', amsgrad=True)),
        dict(BY_KIND, optimizer=dict(ADAMW, type='SGD', momentum=0.9, nesterov=True)),
        dict(optimizer=ADAMW),
    ],
    ids=['AdamW', 'layer decay', 'foreach', 'Adam', 'SGD', 'one group'],
)
def test_the_updates_and_the_saved_state_are_stocks(settings):
    stocks = Training(settings, merges=False).take(range(6))
    Training(settings, merges=True).take(range(6)).assert_equals(stocks)
    for merges in (False, True):
        first = Training(settings, merges).take(range(2))
        Training(settings, not merges).continue_from(first).take(range(2, 6)).assert_equals(stocks)


def test_a_state_that_was_saved_channels_last_is_read_in_its_order():
    settings = dict(BY_KIND, optimizer=ADAMW)
    first = Training(settings, merges=False)
    first.model.to(memory_format=torch.channels_last)
    second = Training(settings, merges=True).continue_from(first.take(range(2)))
    second.take(range(2, 4)).assert_equals(first.take(range(2, 4)))


def test_the_shipped_mask_rcnn_steps_in_at_most_100_operations():
    cfg = load('mmdet/mask-rcnn_swin-t_1x_coco')
    depths = cfg.model.backbone.depths
    narrow(cfg).model.backbone.depths = depths
    model, counts = build(cfg), {}
    for weight in model.parameters():  # a count does not depend on sizes
        weight.data = torch.ones(2)
        weight.grad = torch.ones(2)
    for name in ('stock', 'ours'):
        optimizer = build_optim_wrapper(model, cfg.optim_wrapper).optimizer
        if name == 'ours':
            merge_steps(optimizer)
        for group in optimizer.param_groups if name == 'stock' else ():
            group['foreach'] = True  # as torch chooses on a GPU
        optimizer.step()  # which makes the state
        with Operations() as operations:
            optimizer.step()
        counts[name] = len(operations.names)
    assert len(optimizer.param_groups) == 219
    assert counts['ours'] <= 100 and counts['stock'] > 1600


@pytest.mark.slow
def test_a_run_moves_between_mmengines_runner_and_ours(tiny, tmp_path):
    file = tiny(f"""
optim_wrapper.update({BY_LAYER})
model['backbone']['drop_path_rate'] = model['decode_head']['dropout_ratio'] = 0
train_dataloader['sampler']['shuffle'] = False
""")

    def mmengines(work, *resumed):
        forget_mmengines_globals()
        cfg = load_config(str(file))
        cfg.update(work_dir=work, resume=bool(resumed), load_from=resumed[0] if resumed else None)
        Runner.from_cfg(cfg).train()

    def ours(work, *resumed):
        with Operations() as operations:
            command('train', file, '--work-dir', work, *(resumed and ('--resume', *resumed)))
        assert '_fused_adamw_' in operations.names

    mmengines('stock')
    ours('to ours', str(tmp_path / 'stock/iter_2.pth'))
    ours('ours')
    mmengines('to stock', str(tmp_path / 'ours/iter_2.pth'))
    right = checkpoint.load(tmp_path / 'stock/iter_4.pth')['optimizer']
    for work in ('ours', 'to ours', 'to stock'):
        saved = checkpoint.load(tmp_path / work / 'iter_4.pth')['optimizer']
        assert saved.keys() == right.keys() and saved['param_groups'] == right['param_groups']
        torch.testing.assert_close(saved['state'], right['state'], rtol=1e-2, atol=1e-4)


def test_the_fused_step_gets_gradients_with_their_weights_strides():
    layer = torch.nn.Conv2d(4, 8, 1)
    optimizer = torch.optim.AdamW(layer.parameters())
    merge_steps(optimizer)
    gradient = torch.randn(8, 1, 1, 4).permute(0, 3, 1, 2)  # as a channels-last input leaves it
    layer.weight.grad = gradient
    assert gradient.stride() != layer.weight.stride()
    optimizer.step()
    assert layer.weight.grad.stride() == layer.weight.stride()
    assert torch.equal(layer.weight.grad, gradient)
