import multiprocessing
import signal

import pytest
import torch
from torch.utils.data import DataLoader

from swin_backbone import checkpoint
from swin_backbone.toolkit.training.children import shield_workers

from ...helpers import command, run
from ..runs.probes import using
from ..runs.tiny import BY_EPOCH

WORKERS = "train_dataloader['num_workers'] = 1"
EPOCHS = f"{BY_EPOCH}default_hooks['checkpoint'].update(by_epoch=True, interval=1)"


@pytest.mark.parametrize(
    'extra, when, done',
    [
        (WORKERS, dict(name='SIGTERM', step=0), 1),
        (WORKERS, dict(name='SIGINT', step=0), 1),
        (EPOCHS, dict(name='SIGTERM', step=1), 2),
        (EPOCHS, dict(name='SIGTERM', step=3), 4),
        ("train_cfg['val_interval'] = 3", dict(name='SIGTERM', step=3, in_validation=True), 3),
    ],
    ids=['SIGTERM', 'Ctrl-C', 'mid-epoch', 'epoch-end', 'validation'],
)
def test_a_signal_saves_a_checkpoint_from_which_the_run_goes_on(
    extra, when, done, tiny, work, tmp_path, capsys
):
    record = using(('Record', {}))
    command('train', tiny(record + extra), '--work-dir', 'whole')
    whole = torch.load(tmp_path / 'whole/rank0.record')

    number = getattr(signal, when['name'])
    usual = signal.signal(number, signal.default_int_handler)  # a background job ignores SIGINT
    try:
        with pytest.raises(SystemExit) as stopped:
            command('train', tiny(using(('Signal', when)) + extra), '--work-dir', work)
    finally:
        assert signal.signal(number, usual) is signal.default_int_handler
    assert stopped.value.code == 128 + number
    assert "swin-backbone train 'work dir' --resume" in capsys.readouterr().out
    assert checkpoint.load(work / 'stopped.pth')['meta']['iter'] == done

    command('train', tiny(record + extra), '--work-dir', work, '--resume')
    resumed = torch.load(work / 'rank0.record')
    for kind in ('images', 'rates'):
        assert resumed[kind] == {step: x for step, x in whole[kind].items() if step >= done}
    assert ('Validation at step 3' in capsys.readouterr().out) == ('in_validation' in when)
    assert not (work / 'stopped.pth').exists()


@pytest.mark.parametrize('in_validation', [False, True])
def test_a_stop_waits_for_the_optimizers_step(in_validation, tiny, work, tmp_path):
    """Gradients that are still accumulating are in no checkpoint."""
    extra = """
optim_wrapper['accumulative_counts'] = 4
train_cfg.update(max_iters=8, val_interval=2)
default_hooks['checkpoint']['interval'] = 8
model['backbone']['drop_path_rate'] = model['decode_head']['dropout_ratio'] = 0
"""
    command('train', tiny(extra), '--work-dir', 'whole')
    stop = using(('Signal', dict(step=2, in_validation=in_validation)))
    with pytest.raises(SystemExit):
        command('train', tiny(extra + stop), '--work-dir', work)
    assert checkpoint.load(work / 'stopped.pth')['meta']['iter'] == 4
    command('train', tiny(extra), '--work-dir', work, '--resume')
    whole, resumed = (checkpoint.load(run / 'iter_8.pth') for run in (tmp_path / 'whole', work))
    torch.testing.assert_close(resumed['state_dict'], whole['state_dict'])


@pytest.mark.parametrize('number', [signal.SIGINT, signal.SIGTERM])
def test_a_worker_outlives_a_signal_that_is_not_from_its_parent(number):
    loader = DataLoader(range(20), num_workers=1)
    shield_workers(loader)
    earlier, batches = set(multiprocessing.active_children()), iter(loader)
    next(batches)
    (worker,) = set(multiprocessing.active_children()) - earlier
    run('bash', '-c', f'kill -{int(number)} {worker.pid}')
    assert len(list(batches)) == 19  # far more than it had loaded ahead


def test_a_process_that_is_forked_during_training_ends_when_python_ends_it(tiny, tmp_path):
    """mmdet's VOCMetric forks a pool, and waited for ever for workers that had our handler."""
    command('train', tiny(using(('Fork', {}))))
    assert (tmp_path / 'ended').read_text() == '[True, True, True, True]'
