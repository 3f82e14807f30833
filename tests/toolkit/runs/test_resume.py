import errno
import os
import shutil

import pytest
import torch
from mmengine.fileio import LocalBackend
from PIL import Image

from swin_backbone import checkpoint
from swin_backbone.toolkit.data import scanning
from swin_backbone.toolkit.training import runner

from ...helpers import ROOT, command, python, refusal
from .probes import using
from .tiny import BY_EPOCH, NAMES, contents

RECORD = using(('Record', {}))
STOCK = ('--cfg-options', 'model.backbone.type=SwinTransformer')
EIGHT_STEPS = "train_cfg['max_iters'] = 8"


def adam_steps(file):
    return {int(state['step']) for state in checkpoint.load(file)['optimizer']['state'].values()}


def record(work):
    return torch.load(work / 'rank0.record')


@pytest.mark.parametrize(
    'loop, workers, stop',
    [(EIGHT_STEPS, 0, 6), (EIGHT_STEPS, 1, 6), (BY_EPOCH, 0, 6), (BY_EPOCH, 0, 4)],
    ids=['iterations', 'workers', 'mid-epoch', 'epoch-end'],
)
def test_a_run_continues_with_its_state_and_only_the_unseen_batches(
    loop, workers, stop, tiny, work, tmp_path
):
    loads = tmp_path / 'loads'
    file = tiny(f"""{RECORD}{loop}
randomness = dict(seed=None)
note = dict(type='tests.toolkit.runs.probes.NoteLoading', file={str(loads)!r})
train_dataloader['dataset']['pipeline'] = [steps[0], note, *steps[1:]]
train_dataloader['num_workers'] = {workers}
""")
    command('train', file, '--work-dir', work)
    whole, last = record(work), (work / 'iter_8.pth').read_bytes()
    loads.unlink()
    command('train', file, '--work-dir', work, '--resume', work / f'iter_{stop}.pth')

    resumed = record(work)
    for kind in ('images', 'rates'):
        assert resumed[kind] == {step: whole[kind][step] for step in range(stop, 8)}
    unseen = sum(resumed['images'].values(), [])
    assert loads.read_text().split()[: len(unseen)] == unseen
    saved = checkpoint.load(work / f'iter_{stop}.pth')['state_dict']
    assert all(torch.equal(saved[key], value) for key, value in resumed['first'].items())
    assert adam_steps(work / 'iter_8.pth') == {8}
    assert (work / 'earlier-1/iter_8.pth').read_bytes() == last


@pytest.mark.parametrize(
    'loop, option, done',
    [('', 'train_cfg.max_iters=8', 4), (BY_EPOCH, 'train_cfg.max_epochs=3', 8)],
    ids=['iterations', 'epochs'],
)
@pytest.mark.slow
def test_a_longer_run_is_named_and_gets_the_longer_schedule(
    loop, option, done, tiny, work, tmp_path, capsys
):
    file = tiny(RECORD + loop)
    command('train', file, '--work-dir', tmp_path / 'whole', '--cfg-options', option)
    command('train', file, '--work-dir', work)
    command('train', work, '--resume', '--cfg-options', option)
    assert f'{option[:-2]} was ' in capsys.readouterr().out
    rates = record(tmp_path / 'whole')['rates']
    assert record(work)['rates'] == pytest.approx({n: rates[n] for n in range(done, done + 4)})


@pytest.mark.parametrize(
    'options, named',
    [
        (['--cfg-options', 'optim_wrapper.optimizer.lr=0.5'], 'lr was 0.01, and is now 0.5'),
        (['--cfg-options', 'randomness.seed=1'], 'seed was 0, and is now 1'),
        (['--cfg-options', 'train_cfg.max_iters=3'], 'max_iters is 3, and 4 are done'),
        (['--cfg-options', 'model.decode_head.channels=4'], 'but the config makes it (3, 4, 1, 1)'),
        (['--classes', *NAMES, 'ring'], 'num_classes was 3, and is now 4'),
        (['--classes', *NAMES[::-1]], f'the classes were {NAMES}'),
        (['--data', 'my data'], 'the train split has other images or labels'),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else '',
)
def test_what_cannot_change_is_named_before_anything_is_written(
    options, named, finished, tiny, data, folder
):
    Image.new('L', Image.open(folder / 'labels/train/0.png').size).save(
        folder / 'labels/train/0.png'
    )
    before = contents(finished)
    arguments = ('train', tiny(), '--work-dir', finished, '--resume')
    arguments += () if '--data' in options else ('--data', data)
    assert named in refusal(*arguments, *options)
    assert contents(finished) == before


def test_an_edit_of_the_saved_config_is_compared_too(finished):
    file = finished / 'tiny config.py'
    file.write_text(file.read_text().replace('lr=0.01', 'lr=0.02'))
    assert 'lr was 0.01, and is now 0.02' in refusal('train', file, '--resume')


def test_the_same_command_resumes_without_a_warning(finished, tiny, data, capsys):
    (finished / 'iter_4.pth').unlink()
    command('train', tiny(), '--data', data, '--work-dir', finished, '--resume')
    output = capsys.readouterr().out
    assert 'Resuming after step 2' in output and 'Warning' not in output
    assert [path.name for path in finished.glob('annotations*')] == ['annotations']

    before = contents(finished)
    command('train', finished, '--resume')  # it has finished
    assert before.items() - contents(finished).items() <= {('best.pth', before['best.pth'])}
    assert 'Best validation, at step 4' in capsys.readouterr().out


def zeros(content):
    middle = len(content) // 2
    return content[:middle] + bytes(2**15) + content[middle + 2**15 :]


@pytest.mark.parametrize('spoil', [zeros, lambda x: x[:-999], lambda x: b''], ids=range(3))
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(spoil, finished, capsys):
    last = finished / 'iter_4.pth'
    last.write_bytes(spoilt := spoil(last.read_bytes()))
    assert 'iter_4.pth is damaged' in refusal('test', finished, last)
    assert 'iter_4.pth is damaged' in refusal('train', finished, '--resume', last)
    command('train', finished, '--resume')
    output = capsys.readouterr().out
    assert 'iter_4.pth is damaged' in output and 'Using iter_2.pth instead' in output
    assert adam_steps(last) == {4} and (finished / 'earlier-1/iter_4.pth').read_bytes() == spoilt


def test_the_latest_checkpoint_is_found_when_the_pointer_is_empty(finished, capsys):
    (finished / 'last_checkpoint').write_text('')
    command('train', finished, '--resume')
    assert 'Resuming after step 4' in capsys.readouterr().out


def test_with_nothing_to_resume_load_from_is_honoured(tiny, original, work):
    start = original / 'iter_4.pth'
    command('train', tiny(f'{RECORD}load_from = {str(start)!r}'), '--work-dir', work, '--resume')
    assert list(record(work)['images']) == [0, 1, 2, 3]
    first = record(work)['first']
    assert all(torch.equal(first[k], v) for k, v in checkpoint.load(start)['state_dict'].items())


def test_a_resume_does_not_need_the_first_weights(tiny, original, work, tmp_path):
    start = shutil.copy(original / 'best.pth', tmp_path / 'start.pth')
    command('train', tiny(f"model['backbone']['pretrained'] = {str(start)!r}"), '--work-dir', work)
    start.unlink()
    command('train', work, '--resume', work / 'iter_2.pth')
    assert adam_steps(work / 'iter_4.pth') == {4}


def test_a_checkpoint_is_resumed_through_the_cpu(finished, monkeypatch):
    """mmengine would load it on the device that it finds, which here holds no numbers."""
    begin = runner.SwinRunner.load_or_resume

    def on_another_device(self):
        with monkeypatch.context() as patch:
            patch.setattr('mmengine.runner.runner.get_device', lambda: 'meta')
            begin(self)

    monkeypatch.setattr(runner.SwinRunner, 'load_or_resume', on_another_device)
    command('train', finished, '--resume', finished / 'iter_2.pth')
    assert adam_steps(finished / 'iter_4.pth') == {4}


@pytest.mark.slow
@pytest.mark.parametrize('how', ['kill', 'full disk'])
def test_a_failed_write_leaves_the_last_checkpoint_whole(how, tiny, work):
    keep_one = "default_hooks['checkpoint']['max_keep_ckpts'] = 1\n"
    file = tiny(keep_one + using(('SpoilWrite', dict(step=3, how=how))))
    output = python(ROOT / 'tools/train.py', file, '--work-dir', work, succeeds=False)
    assert how == 'kill' or ('iter_4.pth cannot be written' in output and 'Traceback' not in output)
    assert [path.name for path in work.glob('iter_*')] == ['iter_2.pth']

    command('train', tiny(keep_one + RECORD), '--work-dir', work, '--resume')
    assert list(record(work)['images']) == [2, 3]
    assert [path.name for path in work.iterdir() if 'iter_' in path.name] == ['iter_4.pth']


def test_a_restart_ignores_an_earlier_jobs_checkpoints(finished, tiny, monkeypatch):
    monkeypatch.setenv('TORCHELASTIC_RESTART_COUNT', '0')
    refusal('train', tiny(), '--work-dir', finished, '--cfg-options', 'model.backbone.embed_dims=0')
    monkeypatch.setenv('TORCHELASTIC_RESTART_COUNT', '1')
    command('train', tiny(RECORD), '--work-dir', finished)
    assert list(record(finished)['images']) == [0, 1, 2, 3]


def test_diverged_weights_never_replace_a_checkpoint(tiny, work):
    options = ('--cfg-options', 'optim_wrapper.optimizer.lr=1e30')
    assert 'diverged' in refusal('train', tiny(), '--work-dir', work, *options)
    assert not list(work.glob('*.pth'))


def test_a_nan_in_batch_norms_statistics_stops_the_run_and_is_not_saved(tiny, work):
    assert 'diverged' in refusal('train', tiny(using(('Spoil', dict(step=3)))), '--work-dir', work)
    assert [file.name for file in work.glob('*.pth')] == ['iter_2.pth']


def test_a_run_goes_on_in_a_new_directory(finished, tmp_path, capsys):
    before, new = contents(finished), tmp_path / 'new'
    for steps, done in ((6, 4), (8, 6)):  # the second time, from what the first left there
        options = ('--cfg-options', f'train_cfg.max_iters={steps}')
        command('train', finished, '--resume', '--work-dir', new, *options)
        assert f'Resuming after step {done}' in capsys.readouterr().out
    assert adam_steps(new / 'iter_8.pth') == {8} and contents(finished) == before
    shutil.rmtree(finished)
    command('test', new)


def test_a_finished_run_brings_its_best_weights_to_a_new_directory(finished, tmp_path):
    command('train', finished, '--resume', '--work-dir', 'new')
    assert checkpoint.load(tmp_path / 'new/best.pth')['meta']['iter'] == 4


def test_moved_data_is_named_with_the_flag_that_finds_it(tiny, folder, work, tmp_path):
    command('train', tiny(), '--data', folder, '--work-dir', work)
    moved, resume = (
        folder.rename(tmp_path / 'moved'),
        ('train', work, '--resume', work / 'iter_2.pth'),
    )
    for arguments in (('test', work), resume):
        assert 'give its folder as --data' in refusal(*arguments)
        command(*arguments, '--data', moved)
    assert adam_steps(work / 'iter_4.pth') == {4}


def test_unchanged_data_is_not_decoded_again_at_a_restart(finished, tiny, data, monkeypatch):
    starts = [(finished,), (tiny(), '--data', data, '--work-dir', finished)]
    command('train', finished, '--resume')
    monkeypatch.setattr(scanning, 'decode', lambda *_: pytest.fail('an image is decoded again'))
    for arguments in starts:
        command('train', *arguments, '--resume')


@pytest.mark.parametrize('step, remedy', [(1, 'no checkpoint yet'), (3, 'give --resume')])
def test_a_full_disk_is_named_with_a_remedy_that_is_true(step, remedy, tiny, work, monkeypatch):
    write = LocalBackend.put

    def put(backend, content, path):
        if f'iter_{step + 1}' in str(path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(backend, content, path)

    monkeypatch.setattr(LocalBackend, 'put', put)
    message = refusal('train', tiny(), '--work-dir', work)
    assert 'No space left' in message and remedy in message


@pytest.mark.parametrize('first, second', [(STOCK, ()), ((), STOCK)], ids=['from', 'to'])
def test_a_run_moves_between_stock_and_ours(first, second, tiny, work, tmp_path):
    command('train', tiny(), '--work-dir', work, *first)
    results = []
    for name, options in (('same', first), ('switched', second)):
        one_step = ('--resume', work / 'iter_2.pth', '--cfg-options', 'train_cfg.max_iters=3')
        command('train', tiny(), '--work-dir', name, *one_step, *options)
        results.append(checkpoint.load(tmp_path / name / 'iter_3.pth')['optimizer']['state'])
    assert adam_steps(tmp_path / 'switched/iter_3.pth') == {3}
    for index, state in results[0].items():
        assert torch.allclose(state['exp_avg'], results[1][index]['exp_avg'], rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize('first, second', [(STOCK, ()), ((), STOCK)], ids=['from', 'to'])
def test_other_optimizer_groups_are_explained(first, second, tiny, work):
    unused = "model['backbone']['out_indices'] = (0,)\n"
    unused += "model['decode_head'].update(in_channels=[16], in_index=[0])\n"
    file = tiny(f"{unused}optim_wrapper['paramwise_cfg'] = dict(norm_decay_mult=0)")
    command('train', file, '--work-dir', work, *first)
    message = refusal('train', file, '--work-dir', work, *second, '--resume')
    assert 'iter_4.pth' in message and 'out_indices' in message


def test_a_file_of_weights_alone_cannot_be_resumed(finished):
    assert 'no optimizer state' in refusal('train', finished, '--resume', finished / 'best.pth')
