"""`train`, `test` and `Predictor` accelerate a config's model, and its results stay stock's."""

import json

import numpy as np
import pytest
import torch
from mmengine.config import Config

from swin_backbone.toolkit.config.lookup import dicts_in
from swin_backbone.toolkit.prediction import Predictor
from swin_backbone.toolkit.terminal import quiet_terminal

from ...helpers import ROOT, command, refusal
from ...hosts.conftest import steps  # noqa: F401
from ...openmmlab.models import narrow

FAMILIES = dict(dino='dino_swin-t_12e_coco.py', mask2former='mask2former_swin-t_50e_coco.py')
OFF = ('--cfg-options', 'accelerate=False')


@pytest.fixture(autouse=True)
def ordinary_algorithms_afterwards():
    yield
    torch.use_deterministic_algorithms(False)


def write_unswitched(family, folder):
    """The family's config with stock's Swin, small enough for three steps in a moment."""
    cfg = narrow(Config.fromfile(ROOT / 'configs/mmdet' / FAMILIES[family]))
    cfg.pop('custom_imports', None)
    cfg.model.backbone.update(type='SwinTransformer', init_cfg=None)
    for part in dicts_in(cfg.model):
        if 'num_layers' in part:
            part['num_layers'] = 2
    cfg.train_cfg = dict(type='IterBasedTrainLoop', max_iters=3, val_interval=3)
    cfg.param_scheduler, cfg.randomness = None, dict(seed=0, deterministic=True)
    cfg.default_hooks.logger.interval, cfg.log_processor = 1, dict(by_epoch=False, window_size=1)
    cfg.default_hooks.checkpoint = dict(type='CheckpointHook', by_epoch=False, interval=3)
    for split in ('train', 'val', 'test'):
        cfg[f'{split}_dataloader'].update(num_workers=0, persistent_workers=False)
    cfg.dump(path := str(folder / f'{family}.py'))
    return path


def losses_of(run):
    [scalars] = run.glob('*/vis_data/scalars.json')
    rows = [json.loads(line) for line in scalars.read_text().splitlines()]
    return [row['loss'] for row in rows if 'loss' in row]


@pytest.mark.parametrize('family', FAMILIES)
def test_an_unswitched_config_runs_on_our_kernels_with_stocks_results(
    family,
    data,
    tmp_path,
    steps,  # noqa: F811
    capsys,
):
    train = ('train', write_unswitched(family, tmp_path), '--data', data, '--size', 256)
    ours, stocks = tmp_path / 'ours', tmp_path / 'stocks'
    command(*train, '--work-dir', stocks, *OFF)
    assert not steps and 'accelerate' not in capsys.readouterr().out

    command(*train, '--work-dir', ours)
    assert {'Branch', 'DeformableAttention', 'FeedForward'} <= set(steps)
    [line] = [line for line in capsys.readouterr().out.splitlines() if 'accelerate' in line]
    assert line.startswith('accelerate: 8 of 8 blocks, ') and 'deformable attention' in line
    assert len(losses_of(ours)) == 3
    assert losses_of(ours) == pytest.approx(losses_of(stocks), rel=1e-3)
    [saved] = ours.glob('*.py')
    assert Config.fromfile(saved).model.backbone.type == 'SwinTransformer'

    steps.clear()
    command('test', ours)
    assert 'DeformableAttention' in steps

    steps.clear()
    image = data / 'images/val/0.png'
    right = Predictor(ours, score_thr=0, cfg_options=dict(accelerate=False))(image)
    assert not steps
    found = Predictor(ours, score_thr=0)(image)
    assert {'Branch', 'DeformableAttention'} <= set(steps) and len(right.scores)
    assert np.allclose(found.scores, right.scores, atol=1e-4)


def test_mixed_precision_keeps_the_kernels(data, tmp_path, steps, capsys):  # noqa: F811
    config = write_unswitched('dino', tmp_path)
    command('train', config, '--data', data, '--size', 256, '--amp', '--work-dir', tmp_path / 'run')
    assert {'Branch', 'DeformableAttention'} <= set(steps)
    assert 'own code' not in capsys.readouterr().out


def test_a_model_with_nothing_to_switch_gets_no_line(tiny, work, capsys):
    command('train', tiny(), '--work-dir', work)
    assert 'accelerate' not in capsys.readouterr().out


def test_the_setting_is_true_or_false(tiny, work):
    message = refusal('train', tiny(), '--work-dir', work, '--cfg-options', 'accelerate=off')
    assert "accelerate must be True or False, got 'off'" in message


def test_a_deterministic_run_names_an_operator_that_is_not_and_goes_on(tiny, work, capsys):
    command('train', tiny("randomness['deterministic'] = True"), '--work-dir', work)
    assert torch.are_deterministic_algorithms_enabled()
    assert not torch.utils.deterministic.fill_uninitialized_memory
    with quiet_terminal():  # torch has no deterministic version of this on a CPU either
        torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))
    assert 'Warning: put_ is not deterministic' in capsys.readouterr().out
