"""One call's arguments. Each tensor's shape is checked here, before its pointer is passed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...torch_internals import PLAIN_TENSORS, resolved
from ..geometry import table_rows
from ..steps import Attention, Linear, Norm
from . import library

_MAP_DTYPES = (torch.float32, torch.bfloat16)
_HUGE_PAGE = 2**21
_WORK_FOR_THREADS = 500_000  # multiply-adds: less would not repay waking them


class Arguments:
    def __init__(
        self, kind: int, size: Sequence[int], dtype: torch.dtype, is_backward: bool
    ) -> None:
        """Begin a call for one kind of step, on a map whose `size` is (B, *extent, C)."""
        if len(size) not in (4, 5) or min(size) < 1:
            raise ValueError(f'expected a map with two or three axes, got {tuple(size)}')
        self.is_backward, self.extent = is_backward, tuple(size[1:-1])
        self.tensors: dict[str, Tensor] = {}
        self.numbers: dict[str, Any] = dict(batch=size[0], channels=size[-1])
        self._sides(('slices', 'height', 'width'), self.extent, 1)
        self.numbers.update(kind=kind, is_backward=is_backward, is_bf16=dtype is torch.bfloat16)

    def given(
        self,
        name: str,
        tensor: Tensor,
        shape: Sequence[int],
        dtypes: Sequence[torch.dtype] = _MAP_DTYPES,
    ) -> None:
        """Pass a tensor to be read: a map in fp32 or bf16, or what was saved in one of `dtypes`."""
        self._note(name, _checked(name, tensor, shape, dtypes).contiguous())

    def strided_input(self, x: Tensor) -> None:
        """Pass the map `x` with its strides, so that an image is not copied."""
        x = _checked('x', x, x.shape, _MAP_DTYPES)
        x = x if x.permute(0, 3, 1, 2).is_contiguous() else x.contiguous()
        self.numbers.update(
            zip(('stride_batch', 'stride_y', 'stride_x', 'stride_channel'), x.stride())
        )
        self._note('x', x)

    def new(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Pass a new tensor for the kernel to fill, and return it."""
        return self._fresh(name, torch.empty(shape, dtype=dtype, device='cpu'))

    def new_grad_x(self) -> Tensor:
        x = self.tensors['x']
        return self._fresh('grad_x', x.new_empty_strided(x.shape, x.stride()))

    def weight(
        self, name: str, tensor: Tensor | None, shape: Sequence[int], is_needed: bool = False
    ) -> Any:
        """Pass a weight in fp32. In the backward pass, returns its gradient if it requires one."""
        if tensor is None:
            return None
        values = _checked(name, tensor, shape)
        values = values if values.dtype is torch.float32 else values.float()
        self.tensors[name] = values.contiguous()
        if self.is_backward and (tensor.requires_grad or is_needed):
            return self.new(f'grad_{name}', shape, torch.float32)
        return None

    def linear(self, name: str, layer: Linear, inputs: int, outputs: int) -> Linear:
        if min(inputs, outputs) < 1:
            raise ValueError(f'a linear layer of {inputs} to {outputs} channels is empty')
        weight = self.weight(f'{name}_weight', layer.weight, (outputs, inputs))
        return Linear(weight, self.weight(f'{name}_bias', layer.bias, (outputs,)))

    def norm(self, norm: Norm, width: int) -> Norm:
        self.numbers.update(eps=norm.eps, norm_is_after=norm.is_after)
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

    def run(self, work: int) -> None:
        """Run the kernel: on all of torch's threads if about `work` multiply-adds repay that.

        It never takes only some. OpenMP would end the others, and start them again for the next
        operator, which is slow, and ends the process where it fails.
        """
        threads = torch.get_num_threads() if work >= _WORK_FOR_THREADS else 1
        library.run(self.tensors, self.numbers, threads)

    def _sides(self, names: Sequence[str], sides: Sequence[int], absent: int) -> None:
        """Pass a number for each of three axes. An image's first is `absent`."""
        self.numbers.update(zip(names, (absent, *sides)[-3:]))

    def _note(self, name: str, tensor: Tensor) -> None:
        self.tensors[name] = tensor
        if name in ('x', 'out'):
            self.numbers[f'{name}_is_bf16'] = tensor.dtype is torch.bfloat16

    def _fresh(self, name: str, tensor: Tensor) -> Tensor:
        if tensor.nbytes >= 2 * _HUGE_PAGE:
            library.load().swin_prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
        self._note(name, tensor)
        return tensor


def _checked(
    name: str, tensor: Tensor, shape: Sequence[int], dtypes: Sequence[torch.dtype] = ()
) -> Tensor:
    """`tensor` with its values in memory. Raises ValueError unless it is as the kernel expects."""
    if type(tensor) not in PLAIN_TENSORS or not tensor.is_cpu or tensor.layout is not torch.strided:
        raise ValueError(f'{name} must be a dense tensor on the CPU, got {tensor.type()}')
    if tensor.shape != tuple(shape):
        raise ValueError(f'{name} must have the shape {tuple(shape)}, got {tuple(tensor.shape)}')
    if dtypes and tensor.dtype not in dtypes:
        raise ValueError(f'the native kernels cannot take {name} in {tensor.dtype}')
    if tensor.data_ptr() and not tensor.is_neg():  # as nearly always
        return tensor
    tensor = resolved(tensor)
    if not tensor.data_ptr() and tensor.numel():  # as FSDP leaves a weight that it has freed
        raise ValueError(f'{name} has no memory')
    return tensor
