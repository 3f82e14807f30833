import signal

import pytest

from ...helpers import python
from ..runs.probes import using

ASCII = dict(LC_ALL='C', PYTHONCOERCECLOCALE=0, PYTHONUTF8=0)


@pytest.mark.slow
def test_a_runs_text_files_are_utf8_in_any_locale(tiny, data, tmp_path):
    work = tmp_path / 'run 结果'
    train = ('-m', 'swin_backbone', 'train', '--work-dir', work)
    stop = using(('Signal', dict(name=signal.SIGTERM.name, step=2))) + "note = '细胞'\n"
    output = python(*train, tiny(stop), '--data', data, env=ASCII, succeeds=False)
    assert (work / 'last_checkpoint').read_text('utf-8') == str(work / 'stopped.pth'), output

    output += python('-m', 'swin_backbone', 'train', work, '--resume', env=ASCII)
    assert 'Trained for 4 steps' in output and 'Traceback' not in output
    assert (work / 'last_checkpoint').read_text('utf-8') == str(work / 'iter_4.pth')
    logs = [file.read_text('utf-8') for file in work.glob('*/*.log')]
    assert len(logs) == 2 and all('细胞' in text and 'run 结果' in text for text in logs)
