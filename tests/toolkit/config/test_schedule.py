"""`--epochs` and `--lr`, judged by the rates that mmengine's schedulers then give."""

from unittest import mock

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.registry import PARAM_SCHEDULERS

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.config import schedule

from ...helpers import command, messages
from ..recipes.configs import load
from ..runs.probes import using

PER_EPOCH = 100
BY_EPOCH, BY_STEP = 'mmdet/mask-rcnn_swin-t_1x_coco', 'mmseg/upernet_swin-t_160k_ade20k'


@pytest.fixture
def short_epochs():
    with mock.patch.object(schedule, 'steps_per_epoch', return_value=PER_EPOCH):
        yield


def rates(cfg):
    """The learning rate of each step, as a fraction of the optimizer's."""
    loop = cfg.train_cfg
    steps = loop.get('max_iters') or loop.max_epochs * PER_EPOCH
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    schedulers = []
    for given in cfg.param_scheduler:
        end = steps // PER_EPOCH if given.get('by_epoch', True) else steps
        schedulers.append(PARAM_SCHEDULERS.build({'optimizer': optimizer, 'end': end, **given}))
    found = []
    for step in range(1, steps + 1):
        found.append(optimizer.param_groups[0]['lr'])
        optimizer.step()
        for scheduler in schedulers:
            if not scheduler.by_epoch or step % PER_EPOCH == 0:
                scheduler.step()
    return np.array(found)


@pytest.mark.parametrize('epochs', [3, 12])
@pytest.mark.parametrize(
    'name', [BY_EPOCH, BY_STEP, 'mmdet/mask2former_swin-t_50e_coco', 'demo/upernet_nuclei']
)
def test_epochs_give_a_whole_schedule(name, epochs, short_epochs, log):
    cfg = load(name)
    cfg.param_scheduler = schedule._schedulers(cfg)
    schedule.set_epochs(cfg, epochs)
    curve = rates(cfg)
    assert len(curve) == epochs * PER_EPOCH
    assert curve[: len(curve) // 10 + 1].max() > 0.9 and curve[-1] < 0.11
    interval = cfg.train_cfg.val_interval * (PER_EPOCH if name == BY_EPOCH else 1)
    assert PER_EPOCH <= interval <= len(curve)
    schedule.warn_of_long_warm_up(cfg)
    assert 'Warm-up' not in messages(log)


def test_a_run_too_short_for_warm_up_has_none():
    cfg = load(BY_STEP)
    with mock.patch.object(schedule, 'steps_per_epoch', return_value=4):
        schedule.set_epochs(cfg, 3)
    assert rates(cfg)[0] == 1 and rates(cfg)[-1] < 0.2


def test_a_long_warm_up_is_named_and_kept(short_epochs, log):
    cfg = load(BY_EPOCH)
    schedule.warn_of_long_warm_up(cfg)
    assert 'Warm-up takes 1000 steps and the whole run 1200' in messages(log)
    assert cfg.to_dict() == load(BY_EPOCH).to_dict()


def test_an_epoch_counts_the_images_that_a_wrapper_repeats(config):
    cfg = Config.fromfile(config())
    assert schedule.steps_per_epoch(cfg) == 4
    loader = cfg.train_dataloader
    loader.update(batch_size=5)
    loader.dataset = dict(type='RepeatDataset', times=3, dataset=loader.dataset)
    assert schedule.steps_per_epoch(cfg) == 5


def test_the_floor_of_the_rate_follows_it():
    cfg = load('demo/upernet_nuclei')
    ratio = cfg.param_scheduler[1].eta_min / cfg.optim_wrapper.optimizer.lr
    schedule.set_lr(cfg, 1e-6)
    assert cfg.optim_wrapper.optimizer.lr == 1e-6
    assert cfg.param_scheduler[1].eta_min == pytest.approx(1e-6 * ratio)


def test_a_config_without_the_setting_is_named(short_epochs):
    cfg = Config(dict(train_cfg={}, optim_wrapper={}))
    with pytest.raises(UsageError, match='--lr needs optim_wrapper.optimizer.lr'):
        schedule.set_lr(cfg, 1e-3)
    with pytest.raises(UsageError, match='--epochs needs train_cfg'):
        schedule.set_epochs(cfg, 2)


def test_under_data_a_warm_up_that_would_fill_the_run_is_cut(tiny, data, work, capsys):
    long = "train_cfg['max_iters'] = 20\nparam_scheduler = [dict(param_scheduler[0], end=1000)]"
    flags = (tiny(long + using(('Record', {}))), '--data', data, '--work-dir', work)
    command('train', *flags)
    assert list(torch.load(work / 'rank0.record')['rates'].values()) == [0.005, *[0.01] * 19]
    command('train', *flags, '--resume', work / 'iter_18.pth')
    assert 'Warning' not in capsys.readouterr().out.split('Trained for')[1]
