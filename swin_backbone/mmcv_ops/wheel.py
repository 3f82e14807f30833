"""The wheel that gives mmcv our ops. pip installs it, so pip can also remove it."""

from __future__ import annotations

import site
import sysconfig
import zipfile
from pathlib import Path

from ..errors import UsageError

NAME = 'swin-backbone-ops'
_STEM = 'swin_backbone_ops-1'
_MODULE = 'from swin_backbone.mmcv_ops.extension import entry_point as __getattr__\n'
_FILES = {
    # Python prefers a folder to a compiled `_ext` beside it, so that one need not be removed.
    'mmcv/_ext/__init__.py': _MODULE,
    f'{_STEM}.dist-info/METADATA': f'Metadata-Version: 2.1\nName: {NAME}\nVersion: 1\n',
    f'{_STEM}.dist-info/WHEEL': 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n',
}


def write(folder: Path, mmcv: Path) -> Path:
    """Write the wheel into `folder` and return it. Refuses if pip would not put it into `mmcv`."""
    targets = sysconfig.get_path('purelib'), site.getusersitepackages()
    if mmcv.parent.resolve() not in [Path(target).resolve() for target in targets]:
        raise UsageError(
            f'the mmcv in {mmcv} has no ops that work here, and lies outside this environment. '
            'Remove it, or run: swin-backbone setup --compile'
        )
    wheel, record = folder / f'{_STEM}-py3-none-any.whl', f'{_STEM}.dist-info/RECORD'
    with zipfile.ZipFile(wheel, 'w') as archive:
        for name, text in _FILES.items():
            archive.writestr(name, text)
        archive.writestr(record, ''.join(f'{name},,\n' for name in [*_FILES, record]))
    return wheel
