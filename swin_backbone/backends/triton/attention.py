"""The kernel for attention alone: tiles, grids and buffers for the Triton programs."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from ...torch_internals import allows_tf32
from ..geometry import Sides, Windows, ceil_div, grid, padded_extent, table_rows, volume
from ..interface import Saved
from ..steps import Attention
from . import positions, strip_kernel, tiled_kernels, window_kernels
from .launch import Launcher, shares, small_operand

_BIAS_SUMS = 2**25  # values: for windows of several tiles, each group sums a whole dense bias
# For a mask of minus infinity. A tile of keys may be masked whole, and infinity less itself is NaN.
_LOWEST_MASK = -1e30
_SIDES = ('DEEP', 'DOWN', 'ACROSS')


def forward(qkv: Tensor, step: Attention, dtype: torch.dtype, saves: bool) -> tuple[Tensor, Saved]:
    """Attend. What is saved is softmax's log-sums, and the result too if backward needs it."""
    job = _Job(qkv.to(dtype).contiguous(), step)
    out = job.qkv.new_empty((*qkv.shape[:-1], qkv.shape[-1] // 3))
    log_sums = qkv.new_empty((*qkv.shape[:-1], job.heads), dtype=torch.float32)
    program = job.programs.forward
    job.run(program, job.groups(program, warps=64), *job.inputs(program, planes=1), out, log_sums)
    return out, (log_sums, out if job.programs.key_backward else None)


def backward(
    grad: Tensor, qkv: Tensor, step: Attention, dtype: torch.dtype, saved: Any, to_input: bool
) -> tuple[Tensor, Attention]:
    job, grad, (log_sums, out) = _Job(qkv.to(dtype).contiguous(), step), grad.contiguous(), saved
    programs, heads, channels = job.programs, job.heads, qkv.shape[-1]
    program, dense = programs.backward, heads * programs.side**2
    grad_qkv, inputs = torch.empty_like(job.qkv), job.inputs(program, planes=2)
    # Each group sums a whole dense bias, so there are no more than run at once, at 255 registers.
    groups = job.groups(program, warps=8)
    if programs.key_backward is None:
        start = channels + heads
        sums = log_sums.new_empty((groups, start + dense))
        job.run(program, groups, *inputs, log_sums, grad, grad_qkv, sums)
        grad_bias = sums = sums.sum(0)
    else:
        groups, start = min(groups, max(_BIAS_SUMS // dense, 2)), 0
        sums = log_sums.new_empty((groups * program.tiles, channels + heads))
        bias_sums, expected = log_sums.new_empty((groups, dense)), torch.empty_like(log_sums)
        results = (grad_qkv, expected, sums, bias_sums)
        job.run(program, groups, *inputs, out, log_sums, grad, *results)
        job.run(programs.key_backward, groups, *inputs, log_sums, grad, expected, grad_qkv, sums)
        grad_bias, sums = bias_sums.sum(0), sums.sum(0)

    grad_table = log_sums.new_empty(step.table.shape)
    programs.table_backward(programs.table_lines * heads, (grad_bias, grad_table), start, heads)
    grad_temperature = None if step.temperature is None else sums[channels : channels + heads]
    grad_padding = None if step.padding is None else sums[:channels]
    return grad_qkv, Attention(grad_table, grad_temperature, grad_padding, *step[3:])  # type: ignore[arg-type]


class Program(NamedTuple):
    """A kernel that takes a window as `tiles` tiles of `tile` positions."""

    launch: Launcher
    tile: int
    tiles: int
    prepare: Launcher | None  # None if the kernel finds its tokens and its bias itself


@cache
class Programs:
    """The launchers for one shape of window and head. Tiles and warps go by register count."""

    def __init__(
        self, size: Sides, table_size: Sides, head: int, is_16_bit: bool, cosine: bool, tf32: bool
    ) -> None:
        tokens, lanes = volume(size), max(triton.next_power_of_2(head), 16)
        table = dict(zip(_SIDES, _in_3d(table_size, 1)))
        constants: dict[str, Any] = dict(zip(_SIDES, _in_3d(size, 1)))
        constants.update({f'TABLE_{name}': side for name, side in table.items()})
        constants.update(TOKENS=tokens, HEAD=head, LANES=lanes, COSINE=cosine)
        constants['SPLITS'] = not (is_16_bit or tf32)

        def launcher(kernel: Any, tile: int) -> Launcher:
            known = dict(constants, TILE=tile, TILES=ceil_div(tokens, tile))
            own = {name: known[name] for name in kernel.arg_names if name in known}
            # A warp takes 16 rows; more would repeat each other's work.
            return Launcher(kernel, **own, num_warps=tile // 16, num_stages=1)

        def program(kernel: Any, tile: int) -> Program:
            prepare = launcher(tiled_kernels.prepare, tile) if 'dense' in kernel.arg_names else None
            return Program(launcher(kernel, tile), tile, ceil_div(tokens, tile), prepare)

        whole = max(triton.next_power_of_2(tokens), 16)
        tile = min(whole, 32 if is_16_bit or tf32 else 16)
        self.key_backward: Program | None = None
        self.side = tokens  # of the bias's sums
        # Backward just fits a 64x64 tile into the registers: for a whole window, in 16 bits.
        if len(size) < 3 and whole <= (64 if is_16_bit and lanes <= 64 else tile):
            self.forward = program(window_kernels.forward, whole)
            self.backward = program(window_kernels.backward, whole)
        elif whole <= 64 and lanes <= 32 and not is_16_bit:
            self.forward = program(tiled_kernels.forward, tile)
            self.backward = program(strip_kernel.backward, whole)
        else:
            self.forward = program(tiled_kernels.forward, tile)
            self.backward = program(tiled_kernels.query_backward, tile)
            self.key_backward = program(tiled_kernels.key_backward, tile)
            self.side = self.backward.tiles * tile
        sizes = dict(TOKENS=tokens, SIDE=self.side, BLOCK=triton.next_power_of_2(table_size[-1]))
        self.table_backward = Launcher(positions.table_backward, **table, **sizes)
        self.table_rows = table_rows(table_size)
        self.table_lines = self.table_rows // (2 * table_size[-1] - 1)


class _Layout(NamedTuple):
    """A map's geometry, as the kernels take it."""

    axes: Sides  # for z, y and x in turn, the five numbers that `positions.ALONG_Z` names
    seams: Sides  # how many windows lie along each of the three
    area: int  # an image's tokens
    in_image: int  # and its windows


@lru_cache(maxsize=64)
def _layout(windows: Windows, is_cut: bool) -> _Layout:
    # Windows that are cut already are as many small images, with only their seams in common.
    cut = Windows(windows.size, windows.size, (0,) * len(windows.size)) if is_cut else windows
    periods = cut.extent if cut.shifts_first else padded_extent(cut)
    rolls = [shift % period for shift, period in zip(cut.shift, periods)]
    axes = _in_3d(tuple(zip(cut.extent, grid(cut), periods, rolls, windows.shift)), (1, 1, 1, 0, 0))
    return _Layout(sum(axes, ()), _in_3d(grid(windows), 1), volume(cut.extent), volume(grid(cut)))


def _in_3d(axes: tuple[Any, ...], absent: Any) -> tuple[Any, ...]:
    return (absent,) * (3 - len(axes)) + axes


class _Job:
    """The arguments that the attention programs share."""

    def __init__(self, qkv: Tensor, step: Attention) -> None:
        self.qkv, self.step, windows = qkv, step, step.windows
        (offsets, self.heads), channels = step.table.shape, qkv.shape[-1]
        self.layout = _layout(windows, step.is_cut)
        images, rest = divmod(qkv.numel(), self.layout.area * channels)
        self.windows = images * self.layout.in_image
        is_16_bit, cosine = qkv.dtype is not torch.float32, step.temperature is not None
        head, tf32 = channels // (3 * self.heads), not is_16_bit and allows_tf32()
        table_size = windows.table_size or windows.size
        self.programs = Programs(windows.size, table_size, head, is_16_bit, cosine, tf32)
        fits_table = offsets == self.programs.table_rows and volume(windows.size) <= volume(
            table_size
        )
        if rest or channels % (3 * self.heads) or not fits_table:
            raise ValueError(f'{qkv.shape} and a table of {step.table.shape} do not fit {windows}')

    def inputs(self, program: Program, planes: int) -> tuple[Tensor, ...]:
        table, temperature, padding = small_operand(self.step.table), *self.step[1:3]
        padding = table.new_zeros(self.qkv.shape[-1]) if padding is None else small_operand(padding)
        temperature = table if temperature is None else small_operand(temperature)  # never read
        if program.prepare is None:
            return self.qkv, padding, table, temperature
        tiles, side = planes * self.heads * program.tiles**2, program.tiles * program.tile
        dense = table.new_empty((planes, self.heads, side, side), dtype=torch.int32)
        places = dense.new_empty((self.layout.in_image, side))
        numbers = (*self.layout.axes, self.heads, tiles)
        program.prepare(tiles + self.layout.in_image, (table, dense, places), *numbers)
        return self.qkv, padding, temperature, dense, places

    def groups(self, program: Program, warps: int) -> int:
        """Into how many groups the windows go, for about `warps` warps on each multiprocessor."""
        each = self.heads * program.tiles
        return shares(self.windows, each, warps * 16 // program.tile, self.qkv.device)

    def run(self, program: Program, groups: int, *tensors: Tensor) -> None:
        (axes, seams, area, in_image), step = self.layout, self.step
        scalars = (float(step.scale), max(float(step.windows.masked), _LOWEST_MASK))
        sizes = (area, in_image, *seams) if program.prepare else (*axes[5:], *seams[1:])
        numbers = (*scalars, *sizes, self.heads, self.windows, groups)
        program.launch(groups * program.tiles * self.heads, tensors, *numbers)
