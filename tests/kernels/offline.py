"""Compiles the kernels for a GPU that is not there, through the real launchers.

    python -m tests.kernels.offline 90 bfloat16:7:32:v1 float32:12:64:v2

prints, as JSON, each compiled kernel's registers, spilled bytes and shared memory.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from swin_backbone.ops import Attention
from swin_backbone.ops.triton import attention, rows


class AbsentGpu:
    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget('cuda', self.capability, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix='.cubin') as file:
        file.write(kernel.asm['cubin'])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, '--dump-resource-usage', file.name]
        report = subprocess.check_output(command, text=True)
    return dict(
        kernel=kernel.name,
        warps=kernel.metadata.num_warps,
        registers=int(re.search(r'REG:(\d+)', report)[1]),
        spilled=int(re.search(r'STACK:(\d+)', report)[1]),
        shared=kernel.metadata.shared,
        atomics='atom.' in kernel.asm['ptx'] or 'red.global' in kernel.asm['ptx'],
    )


def launch_all(case, size, heads, shifted):
    dtype, window, head, version = case.split(':')
    dtype, window, head = getattr(torch, dtype), int(window), int(head)
    qkv = torch.empty(*size, 3 * heads * head, dtype=dtype)
    table, temperature = torch.empty((2 * window - 1) ** 2, heads), torch.empty(heads)
    padding, shift = torch.empty(qkv.shape[3]), window // 2 * shifted
    operands = Attention(
        padding, table, temperature if version == 'v2' else None, 0.1, window, shift
    )
    out, log_sums = attention.attention_forward(qkv, operands)
    attention.attention_backward(out, qkv, out, log_sums, operands)

    x, gain = torch.empty(qkv[..., 0].numel(), 3 * head), torch.empty(3 * head)
    y, statistics = rows.norm(x, gain, gain, 1e-5, dtype)
    rows.norm_backward(y, x, gain, gain, 1e-5, statistics, x if shifted else None)
    rows.gelu_backward(y, y)


def main(capability, *cases):
    triton.runtime.driver.set_active(AbsentGpu(int(capability)))
    compiled = {}

    def compile_only(kernel, programs, *arguments, **constants):
        binary = kernel.warmup(*arguments, grid=(programs,), **constants)
        compiled[binary.hash] = binary

    attention.launch = rows.launch = compile_only
    results = {}
    for case in cases:
        compiled.clear()
        launch_all(case, (2, 50, 75), 3, shifted=True)
        first = list(compiled.values())
        for size, heads in [((1, 1, 1), 1), ((16, 32, 48), 16), ((3, 17, 1), 6)]:
            launch_all(case, size, heads, shifted=False)
        results[case] = dict(
            kernels=[*map(resources, first)], for_other_sizes=len(compiled) - len(first)
        )
    print(json.dumps(results))


if __name__ == '__main__':
    main(*sys.argv[1:])
