"""A continued run is never worse than the weights that it began with."""

import re

import pytest
import torch

from swin_backbone import checkpoint
from swin_backbone.toolkit.runs.record import CheckpointRecord

from ...helpers import command, small, torchrun
from ..data.samples import paint
from ..runs.probes import using
from ..runs.tiny import BY_EPOCH, write_tiny

RUINOUS = ('--lr', 3)
SAYS_SO = 'Training did not improve on the first weights'


@pytest.fixture(scope='module')
def good(tmp_path_factory, data):
    root = tmp_path_factory.mktemp('good')
    config = write_tiny(
        root, data, "train_cfg['max_iters'] = default_hooks['checkpoint']['interval'] = 40"
    )
    command('train', config, '--data', data, '--work-dir', root / 'run')
    return root / 'run'


def assert_best_is(work, good):
    kept, first = (checkpoint.load(run / 'best.pth') for run in (work, good))
    torch.testing.assert_close(kept['state_dict'], first['state_dict'], rtol=0, atol=0)
    assert CheckpointRecord.of(kept).validation.step == 0


def before_and_after(said):
    return [float(re.search(rf'{word}, .*mIoU: ([\d.]+)', said)[1]) for word in ('Before', 'After')]


@pytest.mark.parametrize('extra', ['', BY_EPOCH], ids=['steps', 'epochs'])
def test_a_run_that_gets_worse_keeps_its_first_weights(extra, good, tiny, data, work, capsys):
    command('train', tiny(extra), '--data', data, '--weights', good, *RUINOUS, '--work-dir', work)
    said = capsys.readouterr().out
    before, after = before_and_after(said)
    right = CheckpointRecord.read(good / 'best.pth').validation.ranking_value
    assert before == pytest.approx(right, abs=0.01) and after < before and SAYS_SO in said
    assert_best_is(work, good)


def test_a_run_that_gets_better_leaves_them(original, tiny, data, work, capsys):
    command(
        'train', tiny(), '--data', data, '--weights', original, '--epochs', 8, '--work-dir', work
    )
    said = capsys.readouterr().out
    before, after = before_and_after(said)
    assert after > before and SAYS_SO not in said
    assert CheckpointRecord.read(work / 'best.pth').step > 0


@pytest.mark.parametrize('stop', [dict(step=0, in_validation=True), dict(step=1)], ids=str)
def test_a_stop_and_a_resume_change_nothing_of_that(stop, good, tiny, data, work, capsys):
    flags = ('--data', data, '--weights', good, *RUINOUS, '--work-dir', work)
    with pytest.raises(SystemExit):
        command('train', tiny(using(('Signal', stop))), *flags)
    command('train', work, '--resume', '--cfg-options', 'custom_hooks=None')
    said = capsys.readouterr().out
    assert said.count('Validation of the first weights') == 1 and SAYS_SO in said
    assert 'param_scheduler' not in said
    assert_best_is(work, good)


def test_without_its_best_file_a_resumed_run_calls_no_worse_one_best(good, tiny, data, work):
    flags = ('--data', data, '--weights', good, *RUINOUS, '--work-dir', work)
    command('train', tiny(), *flags)
    (work / 'best.pth').unlink()
    command('train', tiny(), *flags, '--resume', work / 'iter_2.pth')
    assert (work / 'iter_4.pth').exists() and not (work / 'best.pth').exists()


def test_a_config_without_warm_up_gets_one_only_to_continue(good, tiny, data, work, capsys):
    config = tiny("param_scheduler = []\ntrain_cfg['max_iters'] = 9" + using(('Record', {})))
    command('train', config, '--data', data, '--weights', good, '--work-dir', work)
    rates = list(torch.load(work / 'rank0.record')['rates'].values())
    assert rates == pytest.approx([0.0002, 0.0051, *[0.01] * 7])

    capsys.readouterr()
    command('train', config, '--data', data, '--work-dir', work)
    assert set(torch.load(work / 'rank0.record')['rates'].values()) == {0.01}
    assert 'first weights' not in capsys.readouterr().out


@pytest.mark.slow
def test_a_recipes_short_run_warms_up_and_resumes_unchanged(data, save, tmp_path, capsys):
    first, second = tmp_path / 'first', tmp_path / 'second'
    flags = ('--data', data, '--task', 'semantic', '--size', 48, '--epochs', 3)
    command('train', *flags, '--weights', save(small().state_dict()), '--work-dir', first)
    assert ', 0 of them warm-up' in capsys.readouterr().out
    flags += ('--weights', first, '--work-dir', second)
    flags += ('--cfg-options', 'default_hooks.checkpoint.interval=9')
    command('train', *flags)
    command('train', *flags, '--resume', second / 'iter_9.pth')
    said = capsys.readouterr().out
    assert '12 steps of 2 images (3.0 epochs), 4 of them warm-up' in said
    assert 'differs' not in said and said.count('Before, with the first weights') == 2


@pytest.mark.slow
def test_on_two_ranks(good, tiny, data, work):
    flags = ('--data', data, '--weights', good, *RUINOUS, '--work-dir', work)
    said = torchrun('swin_backbone', 'train', tiny(), *flags)
    assert said.count('Validation of the first weights') == said.count(SAYS_SO) == 1
    assert_best_is(work, good)


def test_a_class_that_would_be_forgotten_is_named_first(good, tiny, folder, work, capsys):
    for file in folder.glob('labels/*/*.png'):
        paint(file, lambda labels: labels % 2)
    (folder / 'classes.txt').write_text('background\nsquare\n')
    command('train', tiny(), '--data', folder, '--weights', good, '--work-dir', work)
    said = capsys.readouterr().out
    assert said.index('No training image has bar, so the model will forget') < said.index('Step 1')
