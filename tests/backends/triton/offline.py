"""Compiles the kernels for a GPU that is not there, through the real launchers.

    python -m tests.backends.triton.offline 90 bfloat16:7:32:v1 float32:8x7x7:64:v2

prints, as JSON, each compiled kernel's registers, spilled bytes, shared memory and inner loops.
The dtype `tf32` is fp32 with TF32 allowed. The window `6x6x6/7x7x7` has shrunk from the second.
The case `bfloat16:operators` is deformable attention, in its three forms, and the focal loss.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from swin_backbone.backends import (
    Attention,
    BiasMlp,
    Branch,
    DeformableAttention,
    DropPath,
    FocalLoss,
    Linear,
    Norm,
    Windows,
)
from swin_backbone.backends.geometry import table_rows
from swin_backbone.backends.triton import bias_mlp, branch, deformable_attention, focal_loss, launch


class AbsentGpu:
    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget('cuda', self.capability, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def inner_loops(kernel):
    """For each innermost loop with products: its instructions, and how many use tensor cores."""
    with tempfile.NamedTemporaryFile(suffix='.cubin') as file:
        file.write(kernel.asm['cubin'])
        file.flush()
        command = [triton.knobs.nvidia.nvdisasm.path, file.name]
        text = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    labels, products, loops = {}, [0], []  # `products` counts those before each instruction
    for line in text.splitlines():
        if label := re.match(r'(\.L_x_\d+):', line):
            labels[label[1]] = len(products) - 1
        elif re.search(r'/\*[0-9a-f]{4,}\*/.*;', line):
            products.append(products[-1] + bool(re.search(r'HG?MMA\.', line)))
            target = re.search(r'BRA.*(\.L_x_\d+)', line)
            if target and target[1] in labels and products[-1] > products[labels[target[1]]]:
                loops.append(range(labels[target[1]], len(products) - 1))
    inner = [a for a in loops if not any(b != a and b.start in a and b[-1] in a for b in loops)]
    return [(len(loop), products[loop.stop] - products[loop.start]) for loop in inner]


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix='.cubin') as file:
        file.write(kernel.asm['cubin'])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, '--dump-resource-usage', file.name]
        report = subprocess.check_output(command, text=True)
    return dict(
        loops=inner_loops(kernel),
        kernel=kernel.name,
        warps=kernel.metadata.num_warps,
        registers=int(re.search(r'REG:(\d+)', report)[1]),
        spilled=int(re.search(r'STACK:(\d+)', report)[1]),
        shared=kernel.metadata.shared,
        atomics='atom.' in kernel.asm['ptx'] or 'red.global' in kernel.asm['ptx'],
    )


def launch_operators(dtype, size, heads):
    batch, queries, pixels = size
    value, levels = torch.zeros(batch, pixels, heads, 32, dtype=dtype), torch.zeros(4, 2).long()
    locations = torch.zeros(batch, queries, heads, 4, 4, 2, dtype=dtype)
    for width in (0, 2, 4):
        anchors = torch.zeros(batch, queries, 4, width) if width else None
        step = DeformableAttention(
            locations, locations[..., 0], anchors, levels, levels[:, 0], width > 0
        )
        out, _ = deformable_attention.forward(value, step, dtype, True)
        deformable_attention.backward(out, value, step, dtype, (), True)
    logits = torch.zeros(queries, heads, dtype=dtype)
    step = FocalLoss(torch.zeros(queries).long(), None, 2, 0.25)
    out, _ = focal_loss.forward(logits, step, dtype, True)
    focal_loss.backward(out, logits, step, dtype, (), True)


def launch_all(case, size, heads, shifted):
    if case.endswith(':operators'):
        return launch_operators(getattr(torch, case.partition(':')[0]), size, heads)
    dtype, window, head, version = case.split(':')
    torch.backends.cuda.matmul.allow_tf32 = dtype == 'tf32'
    dtype, head, is_v2 = getattr(torch, dtype.replace('tf', 'float')), int(head), version == 'v2'
    sides = [tuple(map(int, text.split('x'))) for text in window.split('/')]
    sides = [own * 2 if len(own) == 1 else own for own in sides]
    width, extent = heads * head, (*size[1:], size[0])[: len(sides[0])]
    x, vector = torch.zeros(size[0], *extent, width), torch.zeros(width)
    shift = tuple(side // 2 * shifted for side in sides[0])
    windows = Windows(extent, sides[0], shift, shifts_first=heads == 6, table_size=sides[-1])
    table, temperature = torch.zeros(table_rows(sides[-1]), heads), torch.zeros(heads)
    kept = torch.ones(size[0], dtype=torch.float32 if is_v2 else dtype)  # a norm's result is fp32
    drop = DropPath(kept, 1.1) if shifted else None
    attention = Attention(table, temperature if is_v2 else None, None, 0.1, windows)
    if is_v2:
        hidden = Linear(torch.zeros(512, 2), torch.zeros(512))
        inputs = (
            table.new_zeros(len(table), 2),
            BiasMlp(hidden, Linear(torch.zeros(heads, 512), None)),
        )
        bias_mlp.backward(table, *inputs, dtype, bias_mlp.forward(*inputs, dtype, True)[1], False)
    for inner, core in ((3 * width, attention), (4 * width, None)):
        first = Linear(torch.zeros(inner, width), torch.zeros(inner))
        second = Linear(torch.zeros(width, width if core else inner), vector)
        step = Branch(Norm(vector, vector, 1e-5, is_v2), first, second, core, drop)
        out, saved = branch.forward(x, step, dtype, True)
        branch.backward(out, x, step, dtype, saved, True)


def main(capability, *cases):
    triton.runtime.driver.set_active(AbsentGpu(int(capability)))
    torch.set_default_device('meta')  # so that the products between the kernels take no time
    compiled, widths = {}, set()

    def compile_only(launcher, programs, *arguments):
        # The row kernels are compiled for each width, which the other numbers of heads change.
        width = launcher.kernel, launcher.constants.get('WIDTH')
        if is_first or width in widths:
            widths.add(width)
            binary = launcher.kernel.warmup(*arguments, grid=(programs,), **launcher.constants)
            compiled[binary.hash] = binary

    launch.Launcher.compile_and_run = compile_only
    results = {}
    for case in cases:
        compiled.clear()
        widths.clear()
        is_first = True
        launch_all(case, (2, 20, 25), 3, shifted=True)
        first, is_first = list(compiled.values()), False
        for size, heads in [((1, 1, 1), 1), ((16, 16, 16), 16), ((3, 17, 1), 6), ((1, 16, 1), 3)]:
            launch_all(case, size, heads, shifted=False)
        later = len(compiled) - len(first)
        results[case] = dict(kernels=[*map(resources, first)], for_other_sizes=later)
    print(json.dumps(results))


if __name__ == '__main__':
    main(*sys.argv[1:])
