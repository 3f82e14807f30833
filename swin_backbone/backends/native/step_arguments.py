"""The arguments of one of Swin's steps."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..geometry import table_rows
from ..steps import Attention, Linear, Norm
from . import calls
from .arguments import MAP_DTYPES, Arguments, checked


class StepArguments(Arguments):
    def __init__(
        self, kind: int, size: Sequence[int], dtype: torch.dtype, is_backward: bool
    ) -> None:
        """Begin a call for one kind of step, on a map whose `size` is (B, *extent, C)."""
        if len(size) not in (4, 5) or min(size) < 1:
            raise ValueError(f'expected a map with two or three axes, got {tuple(size)}')
        super().__init__(calls.Call, is_backward, batch=size[0], channels=size[-1])
        self.numbers.update(kind=kind, is_bf16=dtype is torch.bfloat16)
        self.extent = tuple(size[1:-1])
        self._sides(('slices', 'height', 'width'), self.extent, 1)

    def strided_input(self, x: Tensor) -> None:
        """Pass the map `x` with its strides, so that an image is not copied."""
        x = checked('x', x, x.shape, MAP_DTYPES)
        x = x if x.permute(0, 3, 1, 2).is_contiguous() else x.contiguous()
        self.numbers.update(
            zip(('stride_batch', 'stride_y', 'stride_x', 'stride_channel'), x.stride())
        )
        self._note('x', x)

    def new_grad_x(self) -> Tensor:
        x = self.tensors['x']
        return self._fresh('grad_x', x.new_empty_strided(x.shape, x.stride()))

    def linear(self, name: str, layer: Linear, inputs: int, outputs: int) -> Linear:
        if min(inputs, outputs) < 1:
            raise ValueError(f'a linear layer of {inputs} to {outputs} channels is empty')
        weight = self.weight(f'{name}_weight', layer.weight, (outputs, inputs))
        return Linear(weight, self.weight(f'{name}_bias', layer.bias, (outputs,)))

    def norm(self, norm: Norm, width: int) -> Norm:
        self.numbers.update(
            eps=norm.eps, norm_place=calls.AFTER_LAYERS if norm.is_after else calls.BEFORE_LAYERS
        )
        weight = self.weight('norm_weight', norm.weight, (width,))
        return Norm(weight, self.weight('norm_bias', norm.bias, (width,)), *norm[2:])

    def attention(self, step: Attention, is_needed: bool = False) -> Attention:
        windows, heads, channels = step.windows, step.table.shape[-1], self.numbers['channels']
        size, shift, table_size = windows.size, windows.shift, windows.table_size or windows.size
        fits = (
            windows.extent == self.extent
            and len(size) == len(shift) == len(table_size) == len(self.extent)
            and all(0 <= by < side <= most for by, side, most in zip(shift, size, table_size))
        )
        if not fits or not heads or channels % heads:
            raise ValueError(f'{windows} and {heads} heads do not fit a map of {self.numbers}')
        self._sides(('size_z', 'size_y', 'size_x'), size, 1)
        self._sides(('table_z', 'table_y', 'table_x'), table_size, 1)
        self._sides(('shift_z', 'shift_y', 'shift_x'), shift, 0)
        self.numbers.update(heads=heads, shifts_first=windows.shifts_first, is_cut=step.is_cut)
        self.numbers.update(scale=step.scale, masked=windows.masked)
        table = self.weight('table', step.table, (table_rows(table_size), heads), is_needed)
        temperature = self.weight('temperature', step.temperature, (heads,), is_needed)
        padding = self.weight('padding', step.padding, (3 * channels,), is_needed)
        return Attention(table, temperature, padding, *step[3:])

    def _sides(self, names: Sequence[str], sides: Sequence[int], absent: int) -> None:
        """Pass a number for each of three axes. An image's first is `absent`."""
        self.numbers.update(zip(names, (absent, *sides)[-3:]))

    def _note(self, name: str, tensor: Tensor) -> None:
        self.tensors[name] = tensor
        if name in ('x', 'out'):
            self.numbers[f'{name}_is_bf16'] = tensor.dtype is torch.bfloat16
