import signal

import pytest
import torch

from swin_backbone import checkpoint

from ...helpers import command
from .probes import using
from .tiny import BY_EPOCH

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
