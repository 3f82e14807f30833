"""The CPU path: C++ with vector instructions, on torch's own threads. The source is in `csrc/`."""

from __future__ import annotations

import torch

from ..interface import Case
from ..steps import (
    OPERATOR_NAMES,
    Attention,
    Branch,
    DeformableAttention,
    DeformableConv,
    FeedForward,
    OutputNorm,
    Patches,
    RoiAlign,
)
from . import deformable_attention, deformable_conv, kernels, library, roi_align

KERNELS = {
    Attention: kernels.AttentionKernel(),
    Branch: kernels.BranchKernel(),
    Patches: kernels.PatchKernel(),
    OutputNorm: kernels.OutputNormKernel(),
    FeedForward: kernels.FeedForwardKernel(),
    DeformableAttention: deformable_attention,
    DeformableConv: deformable_conv,
    RoiAlign: roi_align,
}
SAVES_LOG_SUMS = False


def limit(case: Case) -> str | None:
    if case.device.type != 'cpu':
        return 'the kernels need a CPU'
    covered = [torch.float32, torch.bfloat16]
    if case.kind in OPERATOR_NAMES:  # which compute in fp32
        covered.append(torch.float16)
    for dtype in (case.dtype, case.input_dtype):
        if dtype not in covered:
            return f'the kernels do not cover {dtype}'
    return library.obstacle()


def check(case: Case) -> None:
    library.load()
