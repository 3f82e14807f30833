"""Two yardsticks that take part in a contest as if they were models.

`LinearLayers` makes the products of the linear layers and the stem, at the best rate that torch's
libraries reach. `Peak` makes those and attention's, at the rate of the processor's registers alone.
Neither counts a product on padding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from timeit import repeat, timeit

import torch
from torch import Tensor, nn

from ...backends.geometry import ceil_div
from ...backends.native import calls, library
from ...torch_internals import onednn_linear
from .workloads import Architecture, Case

_SHAPES = ((2048, 384, 1536), (2048, 1536, 384), (1024, 768, 3072), (2048, 2048, 2048))


def multiply_adds(
    swin: Architecture, batch: int, height: int, width: int, with_attention: bool = False
) -> int:
    """The multiply-adds of the stem, the merges and the blocks' linear layers in one pass."""
    height, width, channels = ceil_div(height, 4), ceil_div(width, 4), swin.embed_dims
    total = height * width * 3 * 4 * 4 * channels
    for stage, depth in enumerate(swin.depths):
        if stage:
            height, width, channels = ceil_div(height, 2), ceil_div(width, 2), 2 * channels
            total += height * width * 2 * channels**2
        total += depth * height * width * 12 * channels**2
        if with_attention:
            total += depth * height * width * 2 * swin.window_size**2 * channels
    return batch * total


class Peak(nn.Module):
    """A contender that only multiplies registers, with the instructions for the case's dtype."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        if library.obstacle() or case.dtype is torch.float16:
            raise NotImplementedError(library.obstacle() or 'the kernels do not cover fp16')
        self.case = case

    def seconds(self, images: Tensor) -> float:
        batch, _, height, width = images.shape
        total = multiply_adds(self.case.swin, batch, height, width, with_attention=True)
        numbers = dict(multiply_adds=total * (3 if self.training else 1))
        numbers.update(is_bf16=self.case.dtype is torch.bfloat16)
        threads = torch.get_num_threads()
        return timeit(partial(library.run, calls.PeakCall, {}, numbers, threads), number=1)


class LinearLayers(nn.Module):
    """A contender that only repeats the fastest product."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        sizes = dict(_products(case.dtype))
        self.product = min(sizes, key=lambda call: min(repeat(call, number=1)) / sizes[call])
        self.swin, self.size = case.swin, sizes[self.product]

    def seconds(self, images: Tensor) -> float:
        """Time as many multiply-adds as the model has, so that a busy machine slows both alike."""
        total = multiply_adds(self.swin, len(images), *images.shape[2:])
        if self.training:
            total *= 3
        self.product()
        times = ceil_div(total, self.size)
        return timeit(self.product, number=times) * total / (times * self.size)


def _products(dtype: torch.dtype) -> Iterator[tuple[Callable[[], Tensor], int]]:
    """Each way to multiply each of the shapes, with its multiply-adds."""
    for rows, inputs, outputs in _SHAPES:
        x, weight = torch.randn(rows, inputs).to(dtype), torch.randn(outputs, inputs).to(dtype)
        size = rows * inputs * outputs
        yield partial(torch.mm, x, weight.t(), out=x.new_empty(rows, outputs)), size
        if torch.backends.mkldnn.is_available() and dtype == torch.float32:  # mm uses it otherwise
            yield partial(onednn_linear, x, weight, None, False), size
