"""One call's arguments. Each tensor's shape is checked here, before its pointer is passed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...torch_internals import PLAIN_TENSORS, has_memory, readable
from . import library

MAP_DTYPES = (torch.float32, torch.bfloat16)
_HUGE_PAGE = 2**21
_WORK_FOR_THREADS = 500_000  # multiply-adds: less would not repay waking them


class Arguments:
    def __init__(self, kind: type, is_backward: bool, **numbers: Any) -> None:
        """Begin a call of one of the kinds in `calls.py`."""
        self.kind, self.is_backward = kind, is_backward
        self.tensors: dict[str, Tensor] = {}
        self.numbers: dict[str, Any] = dict(numbers, is_backward=is_backward)

    def given(
        self,
        name: str,
        tensor: Tensor,
        shape: Sequence[int],
        dtypes: Sequence[torch.dtype] = MAP_DTYPES,
    ) -> None:
        """Pass a tensor to be read: a map in fp32 or bf16, or what was saved in one of `dtypes`."""
        self._note(name, checked(name, tensor, shape, dtypes).contiguous())

    def in_fp32(self, **tensors: Tensor | None) -> None:
        """Pass an operator's tensors to be read. `shapes.check` has seen that they fit."""
        for name, tensor in tensors.items():
            if tensor is not None:
                self.given(name, checked(name, tensor, tensor.shape).float(), tensor.shape)

    def new(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Pass a new tensor for the kernel to fill, and return it."""
        return self._fresh(name, torch.empty(shape, dtype=dtype, device='cpu'))

    def weight(
        self, name: str, tensor: Tensor | None, shape: Sequence[int], is_needed: bool = False
    ) -> Any:
        """Pass a weight in fp32. In the backward pass, returns its gradient if it requires one."""
        if tensor is None:
            return None
        values = checked(name, tensor, shape)
        values = values if values.dtype is torch.float32 else values.float()
        self.tensors[name] = values.contiguous()
        if self.is_backward and (tensor.requires_grad or is_needed):
            return self.new(f'grad_{name}', shape, torch.float32)
        return None

    def run(self, work: int) -> None:
        """Run the kernel: on all of torch's threads if about `work` multiply-adds repay that.

        It never takes only some. OpenMP would end the others, and start them again for the next
        operator, which is slow, and ends the process where it fails.
        """
        threads = torch.get_num_threads() if work >= _WORK_FOR_THREADS else 1
        library.run(self.kind, self.tensors, self.numbers, threads)

    def _note(self, name: str, tensor: Tensor) -> None:
        self.tensors[name] = tensor

    def _fresh(self, name: str, tensor: Tensor) -> Tensor:
        if tensor.nbytes >= 2 * _HUGE_PAGE:
            library.load().swin_prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
        self._note(name, tensor)
        return tensor


def checked(
    name: str, tensor: Tensor, shape: Sequence[int], dtypes: Sequence[torch.dtype] = ()
) -> Tensor:
    """`tensor` with its values in memory. Raises ValueError unless it is as the kernel expects."""
    if type(tensor) not in PLAIN_TENSORS or not tensor.is_cpu or tensor.layout is not torch.strided:
        raise ValueError(f'{name} must be a dense tensor on the CPU, got {tensor.type()}')
    if tensor.shape != tuple(shape):
        raise ValueError(f'{name} must have the shape {tuple(shape)}, got {tuple(tensor.shape)}')
    if dtypes and tensor.dtype not in dtypes:
        raise ValueError(f'the native kernels cannot take {name} in {tensor.dtype}')
    if has_memory(tensor) and not tensor.is_neg():  # as nearly always
        return tensor
    return readable(tensor, name)
