import shutil
from pathlib import Path

import pytest
import torch

from swin_backbone import checkpoint

from ...helpers import ROOT, command, python, refusal
from .probes import using

RECORD = using(('Record', {}))
STOCK = ('--cfg-options', 'model.backbone.type=SwinTransformer')
BY_EPOCH = """
train_cfg = dict(_delete_=True, by_epoch=True, max_epochs=2, val_interval=5)
train_dataloader['sampler'] = dict(type='DefaultSampler', shuffle=True)
default_hooks['sampler_seed'] = dict(type='DistSamplerSeedHook')
"""


def adam_steps(file):
    return {int(state['step']) for state in checkpoint.load(file)['optimizer']['state'].values()}


@pytest.mark.parametrize(
    'loop, workers, stop',
    [
        ('train_cfg["max_iters"] = 8', 0, 6),
        ('train_cfg["max_iters"] = 8', 1, 6),
        (BY_EPOCH, 0, 6),
        (BY_EPOCH, 0, 4),
    ],
    ids=['iterations', 'workers', 'mid-epoch', 'epoch-end'],
)
def test_a_run_continues_with_its_state_and_only_the_unseen_batches(
    loop, workers, stop, config, work, tmp_path
):
    loads = tmp_path / 'loads'
    file = config(
        extra=f"""{RECORD}{loop}
randomness = dict(seed=None)
note = dict(type='tests.toolkit.runs.probes.NoteLoading', file={str(loads)!r})
steps = [note, *_base_.train_dataloader.dataset.pipeline]
train_dataloader.update(num_workers={workers}, dataset=dict(dataset, pipeline=steps))
"""
    )
    command('train', file, '--work-dir', work)
    whole, rates = (
        torch.load(work / 'rank0.record'),
        checkpoint.load(work / 'iter_8.pth')['optimizer']['param_groups'],
    )
    loads.unlink()
    command('train', file, '--work-dir', work, '--resume', work / f'iter_{stop}.pth')

    resumed = torch.load(work / 'rank0.record')
    assert resumed['images'] == {step: whole['images'][step] for step in range(stop, 8)}
    unseen = sum(resumed['images'].values(), [])
    assert loads.read_text().split()[: len(unseen)] == unseen
    saved = checkpoint.load(work / f'iter_{stop}.pth')['state_dict']
    assert all(torch.equal(saved[key], value) for key, value in resumed['first'].items())
    assert adam_steps(work / 'iter_8.pth') == {8}
    assert checkpoint.load(work / 'iter_8.pth')['optimizer']['param_groups'] == rates


def test_with_nothing_to_resume_load_from_is_honoured(config, work, tmp_path):
    file = config(extra=RECORD)
    command('train', file, '--work-dir', tmp_path / 'earlier')
    start = tmp_path / 'earlier/iter_4.pth'
    command('train', file, '--work-dir', work, '--resume', '--cfg-options', f'load_from={start}')
    record = torch.load(work / 'rank0.record')
    assert list(record['images']) == [0, 1, 2, 3]
    assert all(
        torch.equal(record['first'][k], v) for k, v in checkpoint.load(start)['state_dict'].items()
    )


@pytest.mark.parametrize('how', ['kill', 'full disk'])
def test_a_failed_write_leaves_the_last_checkpoint_whole(how, config, work):
    keep_one = "default_hooks['checkpoint']['max_keep_ckpts'] = 1\n"
    file = config(extra=keep_one + using(('SpoilWrite', dict(step=3, how=how))))
    output = python(ROOT / 'tools/train.py', file, '--work-dir', work, succeeds=False)
    assert how == 'kill' or ('iter_4.pth cannot be written' in output and 'Traceback' not in output)
    assert [path.name for path in work.glob('iter_*')] == ['iter_2.pth']

    command('train', config(extra=keep_one + RECORD), '--work-dir', work, '--resume')
    assert list(torch.load(work / 'rank0.record')['images']) == [2, 3]
    assert [path.name for path in work.iterdir() if 'iter_' in path.name] == ['iter_4.pth']


@pytest.mark.parametrize('fault', ['empty pointer', 'moved folder'])
def test_the_latest_checkpoint_is_found_when_the_pointer_fails(fault, config, work, tmp_path):
    file = config(extra=RECORD)
    command('train', file, '--work-dir', work)
    if fault == 'empty pointer':
        (work / 'last_checkpoint').write_text('')
    else:
        work = Path(shutil.move(work, tmp_path / 'moved'))
    command('train', file, '--work-dir', work, '--resume', '--cfg-options', 'train_cfg.max_iters=5')
    assert list(torch.load(work / 'rank0.record')['images']) == [4]


def test_a_restart_ignores_an_earlier_jobs_checkpoints(config, work, monkeypatch):
    file = config(extra=RECORD)
    command('train', file, '--work-dir', work)
    refusal('train', file, '--work-dir', work, '--cfg-options', 'model.backbone.embed_dims=0')
    monkeypatch.setenv('TORCHELASTIC_RESTART_COUNT', '1')
    command('train', file, '--work-dir', work)
    assert list(torch.load(work / 'rank0.record')['images']) == [0, 1, 2, 3]


def test_diverged_weights_never_replace_a_checkpoint(config, work):
    assert 'diverged' in refusal(
        'train', config(), '--work-dir', work, '--cfg-options', 'optim_wrapper.optimizer.lr=1e30'
    )
    assert not list(work.glob('*.pth'))


@pytest.mark.parametrize(
    'first, second', [(STOCK, ()), ((), STOCK)], ids=['from-stock', 'to-stock']
)
def test_a_run_moves_between_stock_and_ours(first, second, config, work, tmp_path):
    file = config('detector')
    command('train', file, '--work-dir', work, *first)
    results = []
    for name, options in (('same', first), ('switched', second)):
        one_step = ('--resume', work / 'iter_2.pth', '--cfg-options', 'train_cfg.max_iters=3')
        command('train', file, '--work-dir', tmp_path / name, *one_step, *options)
        results.append(checkpoint.load(tmp_path / name / 'iter_3.pth')['optimizer']['state'])
    assert adam_steps(tmp_path / 'switched/iter_3.pth') == {3}
    for index, state in results[0].items():
        assert torch.allclose(state['exp_avg'], results[1][index]['exp_avg'], rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize(
    'first, second', [(STOCK, ()), ((), STOCK)], ids=['from-stock', 'to-stock']
)
def test_other_optimizer_groups_are_explained(first, second, config, work):
    arguments = (
        'train',
        config(extra="model['backbone']['frozen_stages'] = 1"),
        '--work-dir',
        work,
    )
    command(*arguments, *first)
    message = refusal(*arguments, *second, '--resume')
    assert 'iter_4.pth' in message and 'frozen_stages' in message


def test_a_file_of_weights_alone_cannot_be_resumed(config, work, tmp_path):
    torch.save(dict(state_dict={}), tmp_path / 'weights.pth')
    assert 'no optimizer state' in refusal(
        'train', config(), '--work-dir', work, '--resume', tmp_path / 'weights.pth'
    )


def test_mmdets_own_tools_resume_and_open_our_runs(config, folder, work):
    file = config('detector')
    command('train', file, '--work-dir', work)
    script = Path(pytest.importorskip('mmdet').__file__).parent / '.mim/tools/train.py'
    output = python(
        script, file, '--work-dir', work, '--resume', '--cfg-options', 'train_cfg.max_iters=6'
    )
    assert 'resumed epoch: 0, iter: 4' in output and adam_steps(work / 'iter_6.pth') == {6}
    code = """
import sys
from mmdet.apis import inference_detector, init_detector
model = init_detector(*sys.argv[1:3], device='cpu')
print(type(model.backbone).__name__, len(inference_detector(model, sys.argv[3]).pred_instances))
"""
    output = python('-c', code, file, work / 'iter_4.pth', folder / 'images/val/0.png')
    assert output.splitlines()[-1] == 'SwinBackbone 5' and 'do not match' not in output
