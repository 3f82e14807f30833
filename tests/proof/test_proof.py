"""`python -m tests.proof`, with the CPU standing in."""

import os
import re
import sys
import zipfile

import pytest
import torch

from ..helpers import ROOT, finish, python, start
from .__main__ import prove
from .environment import Machine, variables
from .parts import PYTEST, Part, all_parts


def verdicts(out):
    return dict(re.findall(r'^\| (\S+) \| (.*) \| \d+ \|$', (out / 'report.md').read_text(), re.M))


def script(name, code, **options):
    return Part(name, [sys.executable, '-c', code], **options)


@pytest.mark.slow
def test_one_fault_hides_no_other(tmp_path):
    (tmp_path / 'test_none.py').write_text('import pytest\ndef test(): pytest.skip()')
    stubborn = 'import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(1000)'
    parts = [
        script(
            'last',
            f'print(open({str(tmp_path / "report.md")!r}).read().count("##"))',
            is_timed=True,
        ),
        script('crash', 'import os; print("so far", flush=True); os.kill(os.getpid(), 9)'),
        script('hang', stubborn, limit=1, grace=1),
        script('long', 'print(*range(1000), sep="\\n")'),
        Part('nothing', [*PYTEST, str(tmp_path / 'test_none.py')]),
        Part('absent', [], obstacle='not installed'),
    ]
    (details := tmp_path / 'details').mkdir()
    assert not prove('a machine', parts, dict(os.environ), details, tmp_path)
    assert verdicts(tmp_path) == dict(
        last='passed',
        crash='FAILED',
        hang='TIMED OUT',
        long='passed',
        nothing='skipped',
        absent='skipped',
    )
    text = (tmp_path / 'report.md').read_text()
    assert 'so far\nExit status -9' in text and '\n999\n' in text and '\n500\n' not in text
    with zipfile.ZipFile(tmp_path / 'details.zip') as archive:
        assert archive.read('last.log') == b'5\n'  # it ran after all the others


@pytest.mark.parametrize('runs_triton', [False, True])
def test_the_limits_add_up_to_less_than_ten_minutes(runs_triton, tmp_path):
    parts = all_parts(Machine(1, runs_triton, ''), tmp_path, tmp_path)
    together, timed = ([p.limit + p.grace for p in parts if p.is_timed == x] for x in (False, True))
    assert max(together) + sum(timed) + 60 < 600  # a minute is for torch to start


def test_a_wheel_is_used_only_if_its_package_is_missing(tmp_path):
    for name in ('pytest', 'not_installed'):
        with zipfile.ZipFile(tmp_path / f'{name}.whl', 'w') as wheel:
            wheel.writestr(f'{name}/__init__.py', '')
            wheel.writestr(f'{name}-1.dist-info/METADATA', '')
    assert str(tmp_path / 'site') in variables(tmp_path, tmp_path, True)['PYTHONPATH']
    assert [file.parent.name for file in tmp_path.glob('site/*/*.py')] == ['not_installed']


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason='it would run')
def test_without_a_gpu_nothing_is_called_proved(tmp_path):
    assert '--cpu' in python('-m', 'tests.proof', '--out', tmp_path, cwd=ROOT, succeeds=False)
    assert not (tmp_path / 'report.md').exists()


@pytest.mark.slow
def test_the_rehearsal(tmp_path):
    sanitizer = tmp_path / 'compute-sanitizer'
    sanitizer.write_text('#!/bin/sh\nshift 4\nexec "$@"\n')
    sanitizer.chmod(0o755)
    env = dict(PATH=f'{tmp_path}{os.pathsep}{os.environ["PATH"]}')
    options = ('--cpu', '--patience', 5, '--out', tmp_path / 'out')
    finish(start(sys.executable, '-m', 'tests.proof', *options, env=env, cwd=ROOT), timeout=3600)
    found = verdicts(tmp_path / 'out')
    assert sorted(os.listdir(tmp_path / 'out')) == ['details.zip', 'report.md']
    assert {name for name in found if found[name] != 'passed'} == {
        'swin-t',
        'window-12',
        'behaviour',
    }
    assert {'parity-bf16-v2', 'memcheck', 'training-dino', 'benchmark-ops'} < found.keys()
