"""Launching the attention kernels: tiles, grids and buffers."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from ... import windows
from ..operands import Attention
from . import attention_kernels as kernels
from .launch import launch, processors, small_operand


def attention_forward(qkv: Tensor, attention: Attention) -> tuple[Tensor, Tensor]:
    """(B, H, W, 3C) -> the output (B, H, W, C), and softmax's log-sums (B, H, W, heads)."""
    job = _Job(qkv, attention)
    out = qkv.new_empty((*qkv.shape[:3], qkv.shape[3] // 3))
    log_sums = qkv.new_empty((*qkv.shape[:3], job.heads), dtype=torch.float32)
    job.run(kernels.forward, job.tiles, job.groups(job.tiles, warps=64), out, log_sums)
    return out, log_sums


def attention_backward(
    grad: Tensor, qkv: Tensor, out: Tensor, log_sums: Tensor, attention: Attention
) -> tuple[Tensor | None, ...]:
    """The gradients of qkv, padding, table and temperature."""
    job = _Job(qkv, attention)
    heads, tiles, side = job.heads, job.tiles, job.tiles * job.constants['TILE']
    groups, bias_groups = job.groups(tiles, warps=32), job.groups(tiles * tiles, warps=32)
    grad_qkv = torch.empty_like(qkv)
    bias_sums = log_sums.new_empty((bias_groups, heads, side, side))
    other_sums = log_sums.new_empty((groups * tiles, qkv.shape[3] + heads))
    job.run(kernels.backward, tiles, groups, out, log_sums, grad, grad_qkv, bias_sums, other_sums)
    if tiles > 1:
        job.run(kernels.bias_backward, tiles * tiles, bias_groups, out, log_sums, grad, bias_sums)

    window = attention.window
    grad_table = log_sums.new_empty(attention.table.shape)
    sizes = dict(WINDOW=window, SIDE=side, BLOCK=triton.next_power_of_2(window))
    programs = (2 * window - 1) * heads
    launch(kernels.table_backward, programs, bias_sums.sum(0), grad_table, heads, **sizes)
    others = other_sums.sum(0)
    grad_padding = None if attention.padding is None else others[:-heads]
    grad_temperature = None if attention.temperature is None else others[-heads:].clone()
    return grad_qkv, grad_padding, grad_table, grad_temperature


@cache
def constants(window: int, head: int, dtype: torch.dtype, cosine: bool) -> dict[str, Any]:
    """All that a kernel is compiled for. Tiles and warps are chosen by register count."""
    tokens, lanes = window * window, triton.next_power_of_2(head)
    # Backward just fits a 64x64 tile into the registers: for a whole window, in 16 bits.
    largest = 64 if tokens <= 64 and dtype != torch.float32 else 32
    tile = min(largest, max(16, triton.next_power_of_2(tokens)))
    return dict(
        WINDOW=window,
        HEAD=head,
        LANES=lanes,
        TILE=tile,
        TILES=windows.count(tokens, tile),
        COSINE=cosine,
        num_warps=tile // 16,  # a warp takes 16 rows; more warps would repeat each other's work
        num_stages=1,
    )


class _Job:
    """The arguments that the three attention kernels share."""

    def __init__(self, qkv: Tensor, attention: Attention) -> None:
        padding, table, temperature, scale, window, shift = attention
        batch, height, width, channels = qkv.shape
        self.heads = table.shape[1]
        self.windows = batch * windows.count(height, window) * windows.count(width, window)
        head = channels // (3 * self.heads)
        self.constants = constants(window, head, qkv.dtype, temperature is not None)
        self.tiles = self.constants['TILES']
        table = small_operand(table)
        self.inputs = (
            qkv,
            table.new_zeros(channels) if padding is None else small_operand(padding),
            table,
            table if temperature is None else small_operand(temperature),  # V1 never reads it
        )
        self.sizes = (scale, height, width, shift, self.heads, self.windows)

    def groups(self, per_head: int, warps: int) -> int:
        """Into how many groups the windows go, for about `warps` warps on each multiprocessor."""
        programs = warps * processors(self.inputs[0].device) // self.constants['num_warps']
        wanted = programs // (self.heads * per_head)
        each = windows.count(self.windows, max(wanted, 1))
        return windows.count(self.windows, each)

    def run(self, kernel: Any, per_head: int, groups: int, *tensors: Tensor) -> None:
        programs = groups * per_head * self.heads
        launch(kernel, programs, *self.inputs, *tensors, *self.sizes, groups, **self.constants)
