"""The wheel that gives other libraries our ops. pip installs it, so pip can also remove it."""

from __future__ import annotations

import site
import sysconfig
import zipfile
from pathlib import Path

NAME = 'swin-backbone-ops'
_STEM = 'swin_backbone_ops-2'
# Python prefers a folder to a compiled module beside it, so that one need not be removed.
_FILES = {
    'mmcv/_ext/__init__.py': (
        'from swin_backbone.mmcv_ops.extension import entry_point as __getattr__\n'
    ),
    'MultiScaleDeformableAttention/__init__.py': (
        'from swin_backbone.mmcv_ops.detr_extension import (\n'
        '    ms_deform_attn_backward,\n    ms_deform_attn_forward,\n)\n'
    ),
    f'{_STEM}.dist-info/METADATA': f'Metadata-Version: 2.1\nName: {NAME}\nVersion: 2\n',
    f'{_STEM}.dist-info/WHEEL': 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n',
}


def is_installable_into(mmcv: Path) -> bool:
    """Whether pip would put our module into the mmcv in that folder."""
    targets = sysconfig.get_path('purelib'), site.getusersitepackages()
    return mmcv.parent.resolve() in [Path(target).resolve() for target in targets]


def write(folder: Path, for_mmcv: bool = True) -> Path:
    """Write the wheel into `folder`, with or without the module for mmcv, and return it."""
    files = {name: text for name, text in _FILES.items() if for_mmcv or 'mmcv/' not in name}
    wheel, record = folder / f'{_STEM}-py3-none-any.whl', f'{_STEM}.dist-info/RECORD'
    with zipfile.ZipFile(wheel, 'w') as archive:
        for name, text in files.items():
            archive.writestr(name, text)
        archive.writestr(record, ''.join(f'{name},,\n' for name in [*files, record]))
    return wheel
