"""The CPU path: C++ with vector instructions, on torch's own threads. The source is in `csrc/`."""

from __future__ import annotations

import torch

from ..interface import Case
from ..steps import Attention, Branch, OutputNorm, Patches
from . import kernels, library

KERNELS = {
    Attention: kernels.AttentionKernel(),
    Branch: kernels.BranchKernel(),
    Patches: kernels.PatchKernel(),
    OutputNorm: kernels.OutputNormKernel(),
}
SAVES_LOG_SUMS = False


def limit(case: Case) -> str | None:
    if case.device.type != 'cpu':
        return 'the kernels need a CPU'
    for dtype in (case.dtype, case.input_dtype):
        if dtype not in (torch.float32, torch.bfloat16):
            return f'the kernels do not cover {dtype}'
    return library.obstacle()


def check(case: Case) -> None:
    library.load()
