"""The kernel for attention alone: tiles, grids and buffers for the Triton programs."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from ...torch_internals import allows_tf32
from ..geometry import Pair, Windows, ceil_div, grid, table_rows
from ..interface import Saved
from ..steps import Attention
from . import tiled_kernels, window_kernels
from .launch import Launcher, shares, small_operand

_BIAS_SUMS = 2**25  # values: for windows of several tiles, each group sums a whole dense bias


def forward(qkv: Tensor, step: Attention, dtype: torch.dtype, saves: bool) -> tuple[Tensor, Saved]:
    """Attend. What is saved is softmax's log-sums, and the result too if backward needs it."""
    job = _Job(qkv.to(dtype).contiguous(), step)
    out = job.qkv.new_empty((*qkv.shape[:-1], qkv.shape[-1] // 3))
    log_sums = qkv.new_empty((*qkv.shape[:-1], job.heads), dtype=torch.float32)
    inputs = job.inputs(planes=1)
    job.run(job.programs.forward, job.groups(warps=64), *inputs, out, log_sums)
    return out, (log_sums, out if job.programs.tiles > 1 else None)


def backward(
    grad: Tensor, qkv: Tensor, step: Attention, dtype: torch.dtype, saved: Any, to_input: bool
) -> tuple[Tensor, Attention]:
    job, grad, (log_sums, out) = _Job(qkv.to(dtype).contiguous(), step), grad.contiguous(), saved
    programs, heads, channels = job.programs, job.heads, qkv.shape[-1]
    grad_qkv, inputs = torch.empty_like(job.qkv), job.inputs(planes=2)
    dense = heads * programs.side**2
    if programs.tiles == 1:
        groups, start = job.groups(warps=32), channels + heads
        sums = log_sums.new_empty((groups, start + dense))
        job.run(programs.backward, groups, *inputs, log_sums, grad, grad_qkv, sums)
        grad_bias = sums = sums.sum(0)
    else:
        groups, start = min(job.groups(warps=32), max(_BIAS_SUMS // dense, 2)), 0
        sums = log_sums.new_empty((groups * programs.tiles, channels + heads))
        bias_sums, expected = log_sums.new_empty((groups, dense)), torch.empty_like(log_sums)
        results = (grad_qkv, expected, sums, bias_sums)
        job.run(programs.backward, groups, *inputs, out, log_sums, grad, *results)
        job.run(programs.key_backward, groups, *inputs, log_sums, grad, expected, grad_qkv, sums)
        grad_bias, sums = bias_sums.sum(0), sums.sum(0)

    grad_table = log_sums.new_empty(step.table.shape)
    offsets_down = 2 * step.windows.size[0] - 1
    programs.table_backward(offsets_down * heads, (grad_bias, grad_table), start, heads)
    grad_temperature = None if step.temperature is None else sums[channels : channels + heads]
    grad_padding = None if step.padding is None else sums[:channels]
    return grad_qkv, Attention(grad_table, grad_temperature, grad_padding, *step[3:])  # type: ignore[arg-type]


@cache
class Programs:
    """The launchers for one shape of window and head. Tiles and warps go by register count."""

    def __init__(self, size: Pair, head: int, is_16_bit: bool, cosine: bool, tf32: bool) -> None:
        tokens = size[0] * size[1]
        # Backward just fits a 64x64 tile into the registers: for a whole window, in 16 bits.
        largest = 64 if tokens <= 64 and is_16_bit else 32 if is_16_bit or tf32 else 16
        tile = min(largest, max(16, triton.next_power_of_2(tokens)))
        self.tiles = ceil_div(tokens, tile)
        self.side = self.tiles * tile
        self.warps = tile // 16  # a warp takes 16 rows; more would repeat each other's work
        window = dict(DOWN=size[0], ACROSS=size[1])
        constants: dict[str, Any] = dict(window, TILE=tile, num_warps=self.warps, num_stages=1)
        if self.tiles > 1:
            constants['TILES'] = self.tiles
            self.prepare = Launcher(tiled_kernels.prepare, **constants)
        constants.update(HEAD=head, LANES=triton.next_power_of_2(head), COSINE=cosine)
        constants['PRECISION'] = 'tf32' if tf32 else 'tf32x3'
        if self.tiles > 1:
            self.forward = Launcher(tiled_kernels.forward, **constants)
            self.backward = Launcher(tiled_kernels.query_backward, **constants)
            self.key_backward = Launcher(tiled_kernels.key_backward, **constants)
        else:
            self.forward = Launcher(window_kernels.forward, **constants)
            self.backward = Launcher(window_kernels.backward, **constants)
        sizes = dict(window, SIDE=self.side, BLOCK=triton.next_power_of_2(size[1]))
        self.table_backward = Launcher(window_kernels.table_backward, **sizes)


class _Job:
    """The arguments that the attention programs share."""

    def __init__(self, qkv: Tensor, step: Attention) -> None:
        self.qkv, self.step, windows = qkv, step, step.windows
        (offsets, self.heads), channels = step.table.shape, qkv.shape[-1]
        size, self.seams = windows.size, grid(windows)
        # Windows that are cut already are as many small images, with only their seams in common.
        layout = Windows(size, size, (0, 0)) if step.is_cut else windows
        (height, width), (rows, columns), (down, across) = layout.extent, grid(layout), layout.shift
        period = (height, width) if layout.shifts_first else (rows * size[0], columns * size[1])
        self.map = (height, width, rows, columns, *period, down % period[0], across % period[1])
        self.area, self.in_image = height * width, rows * columns
        images, rest = divmod(qkv.numel(), self.area * channels)
        if rest or channels % (3 * self.heads) or offsets != table_rows(windows.size):
            raise ValueError(f'{qkv.shape} and a table of {step.table.shape} do not fit {windows}')
        self.windows = images * self.in_image
        is_16_bit, cosine = qkv.dtype is not torch.float32, step.temperature is not None
        head, tf32 = channels // (3 * self.heads), not is_16_bit and allows_tf32()
        self.programs = Programs(windows.size, head, is_16_bit, cosine, tf32)

    def inputs(self, planes: int) -> tuple[Tensor, ...]:
        table, temperature, padding = small_operand(self.step.table), *self.step[1:3]
        padding = table.new_zeros(self.qkv.shape[-1]) if padding is None else small_operand(padding)
        temperature = table if temperature is None else small_operand(temperature)  # never read
        if self.programs.tiles == 1:
            return self.qkv, padding, table, temperature
        tiles, side = planes * self.heads * self.programs.tiles**2, self.programs.side
        dense = table.new_empty((planes, self.heads, side, side), dtype=torch.int32)
        places = dense.new_empty((self.in_image, side))
        numbers = (*self.map, *self.step.windows.shift, self.heads, tiles)
        self.programs.prepare(tiles + self.in_image, (table, dense, places), *numbers)
        return self.qkv, padding, temperature, dense, places

    def groups(self, warps: int) -> int:
        """Into how many groups the windows go, for about `warps` warps on each multiprocessor."""
        each = self.heads * self.programs.tiles
        return shares(self.windows, each, warps // self.programs.warps, self.qkv.device)

    def run(self, launcher: Launcher, groups: int, *tensors: Tensor) -> None:
        tiles = self.programs.tiles
        scalars = (float(self.step.scale), float(self.step.windows.masked))
        sizes = (*self.map, *self.step.windows.shift) if tiles == 1 else (self.area, self.in_image)
        numbers = (*scalars, *sizes, *self.seams, self.heads, self.windows, groups)
        launcher(groups * tiles * self.heads, tensors, *numbers)
