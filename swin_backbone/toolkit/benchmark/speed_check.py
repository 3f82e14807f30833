"""`doctor --speed`: Swin-T against the reference path on the user's device, in about a minute."""

from __future__ import annotations

from dataclasses import replace

import torch

from ... import __version__, log
from ..install.diagnosis import version
from . import measure, parity, report
from .contenders import MODELS, Spec
from .workloads import Case


def check(device: torch.device) -> tuple[str, bool]:
    """A block of Markdown, and whether parity holds."""
    on_gpu = device.type == 'cuda'
    size, dtypes = (512, 512), [torch.float32]
    if on_gpu:
        has_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
        size, dtypes = (800, 1344), [torch.bfloat16 if has_bf16 else torch.float16, torch.float32]
    spec = Spec(MODELS['T'], 1, 7, size, size_varies=False)
    versions = f'torch {torch.__version__}, Triton {version("triton") or "absent"}'
    lines = [f'swin-backbone {__version__}, {versions}, {report.hardware(device)}']
    is_right = True
    for dtype in dtypes:
        case = Case(1 + on_gpu, *size, device, dtype, size_varies=False)
        lines += ['', f'Swin-T in {str(dtype).removeprefix("torch.")}']
        for found in parity.differences(replace(case, batch=2, height=150, width=200), spec):
            is_right &= found.is_small
            lines.append(
                f'- {"ok" if found.is_small else "FAULT"}: {found.of} are within {found.ours:.1e} '
                f"of fp64, and the reference's within {found.reference:.1e}"
            )
        names, repeats = ['ours, reference', 'ours'], 10 if on_gpu else 3
        results = measure.run_backbones(case, spec, names, repeats, peaks=False)
        results[0].name = 'reference'
        lines += ['', report.table(results)]
    return '\n'.join([*lines, '', *(f'- {message}' for message in log.said())]), is_right
