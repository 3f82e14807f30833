"""What a job shows and keeps: the terminal, the log, the best checkpoint, each class's score."""

import io
import re
import shlex
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from swin_backbone import checkpoint
from swin_backbone.toolkit.runs.opening import open_trained

from ...helpers import command, refusal
from ..runs.tiny import NAMES


def scripted(**scores):
    metric = dict(type='tests.toolkit.runs.probes.Scripted', **scores)
    return f"val_evaluator = {metric}\ntrain_cfg['val_interval'] = 1\n"


def test_the_terminal_gets_what_matters_and_the_log_everything(tiny, data, work, capsys):
    command('train', tiny(), '--data', data, '--work-dir', work)
    shown = capsys.readouterr()
    lines = shown.out.splitlines()
    assert [line.startswith('Step 1 of 4: loss') for line in lines].index(True) < 12
    assert len(lines) < 35 and 'Warning' not in shown.out and not shown.err
    assert all(re.search(rf'\n{name} +\d', shown.out) for name in NAMES)

    (file,) = work.glob('*/*.log')
    logged = file.read_text()
    assert all(line in logged for line in lines)
    assert 'System environment' in logged and logged.count('Iter(train)') == 4

    # The next commands run as they are printed, and find the same scores.
    scores = re.search(r'Best validation, at step 4: (.*)', shown.out)[1]
    infer, test = (shlex.split(line)[1:] for line in lines[lines.index('Next:') + 1 :])
    command(*test)
    assert f'best.pth: {scores}\nclass ' in capsys.readouterr().out
    command(*infer[:-1], data / 'images/val')


def test_verbose_shows_mmengines_log_and_each_of_our_lines_once(tiny, work, capsys):
    command('train', tiny(), '--work-dir', work, '--verbose')
    shown, logged = capsys.readouterr().out, next(work.glob('*/*.log')).read_text()
    for text in (shown, logged):
        assert 'System environment' in text and text.count('Iter(train)') == 4
        assert text.count('Data: ') == text.count('Best validation') == 1


def test_what_a_whole_model_does_not_set_is_named(tiny, original, capsys):
    wider = "model['decode_head']['channels'] = 9"
    command('train', tiny(wider), '--weights', original)
    (warning,) = re.findall('Warning: .*', capsys.readouterr().out)
    assert 'best.pth has nothing that fits decode_head.conv_seg.weight' in warning


def test_a_terminal_gets_a_bar_in_place_of_lines(tiny, monkeypatch, capsys):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, 'stderr', terminal)
    command('train', tiny())
    assert re.search(r'Training: 100%.* 4/4 .*loss \d', terminal.getvalue())
    assert 'Step 1' not in capsys.readouterr().out


@pytest.mark.parametrize(
    'setting, step', [({}, 2), (dict(save_best='made/error', rule='less'), 4)], ids=str
)
def test_the_best_checkpoint_is_kept_and_opened(setting, step, tiny, work):
    scores = scripted(error=[9, 8, 7, 6], mIoU=[1, 5, 3, 2])
    command(
        'train', tiny(f"{scores}default_hooks['checkpoint'].update({setting})"), '--work-dir', work
    )
    best = torch.load(open_trained(work)[1], weights_only=True)
    right = checkpoint.load(work / f'iter_{step}.pth')['state_dict']
    assert best['meta']['iter'] == step
    assert all(torch.equal(value, right[key]) for key, value in best['state_dict'].items())


def test_a_resumed_run_remembers_its_best(tiny, work, capsys):
    command('train', tiny(scripted(mIoU=[1, 2, 3, 9])), '--work-dir', work)
    longer = ('--resume', '--cfg-options', 'train_cfg.max_iters=6')
    command('train', tiny(scripted(mIoU=[4, 5, 6])), '--work-dir', work, *longer)
    assert capsys.readouterr().out.count('Best validation, at step 4: made/mIoU: 9') == 2
    assert checkpoint.load(work / 'best.pth')['meta']['iter'] == 4


def test_the_map_of_all_objects_ranks_also_against_a_best_stored_under_cocos_key(tiny, work):
    command('train', tiny(scripted(bbox_mAP=[1, 2, 3, 6])), '--work-dir', work)
    for steps, crowded, best in [(5, [5, 5], 4), (7, [5, 7, 5], 6)]:
        scores = scripted(**{'bbox_mAP': [1, 2, 3], 'bbox_mAP@1000': crowded})
        longer = ('--resume', '--cfg-options', f'train_cfg.max_iters={steps}')
        command('train', tiny(scores), '--work-dir', work, *longer)
        assert checkpoint.load(work / 'best.pth')['meta']['iter'] == best


def test_resuming_another_runs_checkpoint_does_not_delete_its_best(tiny, work):
    keeping = "default_hooks['checkpoint']['save_best'] = 'made/mIoU'"
    command('train', tiny(scripted(mIoU=[1, 2, 0, 0]) + keeping), '--work-dir', work)
    options = ('--work-dir', 'other', '--resume', work / 'iter_2.pth')
    command('train', tiny(scripted(mIoU=[7, 8, 9]) + keeping), *options)
    assert (work / 'best_made_mIoU_iter_2.pth').exists()


def test_without_validation_the_last_checkpoint_is_used(tiny, work, capsys):
    command('train', tiny('val_dataloader = val_cfg = val_evaluator = None'), '--work-dir', work)
    assert "Weights: 'work dir/iter_4.pth'" in capsys.readouterr().out
    assert open_trained(work)[1] == str(work / 'iter_4.pth')


def test_another_runner_is_used_and_still_leaves_a_run_that_opens(tiny, finished):
    command('train', tiny("runner_type = 'Runner'"), '--work-dir', finished)
    assert (finished / 'earlier-1/iter_4.pth').exists()
    assert open_trained(finished)[0].runner_type == 'Runner'


def test_classes_in_another_order_are_not_scored_as_swapped(tiny, original):
    swapped = tiny(f"test_dataloader['dataset']['metainfo']['classes'] = {NAMES[::-1]}")
    assert 'in the same order' in refusal('test', swapped, original / 'best.pth')


def test_a_config_without_the_runs_scaling_is_refused(tiny, folder, work):
    for file in folder.glob('images/*/*.png'):
        Image.fromarray(np.array(Image.open(file))[..., 1].astype(np.uint16) * 16).save(file)
    command('train', tiny(), '--data', folder, '--work-dir', work)
    assert "Give the run's directory" in refusal('test', tiny(), work / 'best.pth')
    command('train', work, '--resume', work / 'iter_2.pth')
    assert str(open_trained(work)[0].to_dict()['train_dataloader']).count('ScaleBands') == 1
