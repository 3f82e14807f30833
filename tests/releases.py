"""An earlier release's own code, as git has it."""

import subprocess

import pytest

from .helpers import ROOT

FORMATS = {1: 'c6b8cc7', 2: '8d9f72b', 3: '34b3e82'}  # each format version's release


def unpack(commit, root):
    """Put it into `root`. For a release that compiled mmcv, today's ops stand in."""
    archive = subprocess.run(['git', '-C', ROOT, 'archive', commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f'this copy lacks the history of {commit}')
    subprocess.run(['tar', '-x', '-C', root], input=archive.stdout, check=True)
    ops = root / 'swin_backbone/mmcv_ops'
    if not ops.exists():
        (root / 'today.py').write_text(f'__path__ = [{str(ROOT / "swin_backbone")!r}]')
        ops.mkdir()
        (ops / '__init__.py').touch()
        (ops / 'extension.py').write_text('from today.mmcv_ops.extension import entry_point')
