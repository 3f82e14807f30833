from pathlib import Path

from swin_backbone import checkpoint

from ...docs.pages import commands, run_python
from ...helpers import ROOT, command
from ..runs.tiny import NAMES


def test_the_examples_of_the_training_page(data, capsys):
    Path('configs').symlink_to(ROOT / 'configs')
    Path('data').mkdir()
    Path('data/nuclei').symlink_to(data)
    train, test, longer = commands('training.md', 'sh')
    command(*train, '--classes', *NAMES, '--cfg-options', 'train_cfg.max_iters=1')
    command(*test)
    assert 'best.pth: aAcc' in capsys.readouterr().out
    command(*longer, 'train_cfg.max_iters=2')
    assert checkpoint.load('work_dirs/nuclei/iter_2.pth')['meta']['iter'] == 2
    names = run_python('training.md', {'photo.png': data / 'images/val/0.png'})
    assert names['labels'].shape == (1, 48, 64)
