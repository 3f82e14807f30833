"""The GPU path: cuBLAS's products, and Triton kernels around them.

Triton may be missing or too old, so the kernels are imported only once a case is covered.
"""

from __future__ import annotations

import os
from typing import Any

import torch

from ..geometry import volume
from ..interface import Case
from ..steps import (
    OPERATOR_NAMES,
    Attention,
    BiasMlp,
    Branch,
    DeformableAttention,
    FocalLoss,
    Patches,
)

KERNELS: dict[type, Any] = dict.fromkeys(
    (Attention, BiasMlp, Branch, Patches, DeformableAttention, FocalLoss)
)
SAVES_LOG_SUMS = True


def limit(case: Case) -> str | None:
    if os.environ.get('TRITON_INTERPRET') != '1':
        if case.device.type != 'cuda' or torch.version.hip:
            return 'the kernels need an NVIDIA GPU, or TRITON_INTERPRET=1'
        least = 7 if case.kind in OPERATOR_NAMES else 8  # operators use no tensor cores
        if torch.cuda.get_device_capability(case.device) < (least, 0):
            return f'the kernels need compute capability {least}.0 or later'
    if case.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return f'the kernels do not cover {case.dtype}'
    if len(case.window) > 3:
        return f'the kernels cover windows with up to three axes, not {len(case.window)}'
    side = max(case.window + (case.table_size or ()))
    if side > 24:
        return f'the kernels cover windows up to 24, not {side}'
    if volume(case.window) > 1024:
        return f'the kernels cover windows of up to 1024 tokens, not {volume(case.window)}'
    if case.heads and case.width // case.heads > 128:
        return f'the kernels cover heads up to 128 wide, not {case.width // case.heads}'
    if case.width > 8192:
        return f'the kernels cover tokens up to 8192 wide, not {case.width}'
    return None


def check(case: Case) -> None:
    from . import self_check

    import_kernels()
    self_check.check(case)


def import_kernels() -> None:
    """Import Triton and the kernels, and fill `KERNELS`."""
    from ..portable.patches import PatchKernel
    from . import attention, bias_mlp, branch, deformable_attention, focal_loss, rows

    patches = PatchKernel(rows.NormLayer)
    KERNELS.update({Attention: attention, BiasMlp: bias_mlp, Branch: branch, Patches: patches})
    KERNELS.update({DeformableAttention: deformable_attention, FocalLoss: focal_loss})
