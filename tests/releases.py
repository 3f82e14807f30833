"""An earlier release's own code, as git has it."""

import subprocess

import pytest

from .helpers import ROOT


def unpack(commit, root):
    """Put it into `root`. It compiled mmcv, for which today's ops stand in, under another name."""
    archive = subprocess.run(['git', '-C', ROOT, 'archive', commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f'this copy lacks the history of {commit}')
    subprocess.run(['tar', '-x', '-C', root], input=archive.stdout, check=True)
    (root / 'today.py').write_text(f'__path__ = [{str(ROOT / "swin_backbone")!r}]')
    (ops := root / 'swin_backbone/mmcv_ops').mkdir()
    (ops / '__init__.py').touch()
    (ops / 'extension.py').write_text('from today.mmcv_ops.extension import entry_point')
