"""The limit: a model's matrix products alone, at the best rate that torch offers here.

The products are those of the linear layers and the stem on real tokens; attention's are left out.
The rate is the best over torch's libraries and several shapes, with operands that fit the cache.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from ...backends.geometry import ceil_div
from ...torch_internals import onednn_linear
from .contenders import Spec

_SHAPES = ((2048, 384, 1536), (2048, 1536, 384), (1024, 768, 3072), (2048, 2048, 2048))
Product = tuple[Callable[[], Tensor], int]  # and its multiply-adds


def multiply_adds(spec: Spec, batch: int, height: int, width: int) -> int:
    height, width, channels = ceil_div(height, 4), ceil_div(width, 4), spec.shape['embed_dims']
    total = height * width * 3 * 4 * 4 * channels
    for stage, depth in enumerate(spec.shape['depths']):
        if stage:
            height, width, channels = ceil_div(height, 2), ceil_div(width, 2), 2 * channels
            total += height * width * 2 * channels**2
        total += depth * height * width * 12 * channels**2
    return batch * total


class Limit(nn.Module):
    def __init__(self, spec: Spec, dtype: torch.dtype) -> None:
        super().__init__()
        self.spec, products = spec, list(_products(dtype))
        seconds = [[_seconds(product) for product in products] for _ in range(5)]
        self.product = min(zip(map(min, zip(*seconds)), products), key=lambda pair: pair[0])[1]

    def seconds(self, images: Tensor) -> float:
        """It runs as many products as the model has, so that a busy machine slows both alike."""
        batch, _, height, width = images.shape
        total = multiply_adds(self.spec, batch, height, width) * (3 if self.training else 1)
        self.product[0]()
        return _seconds(self.product, ceil_div(total, self.product[1])) * total


def _products(dtype: torch.dtype) -> Iterator[Product]:
    for rows, inputs, outputs in _SHAPES:
        x, weight = torch.randn(rows, inputs).to(dtype), torch.randn(outputs, inputs).to(dtype)
        size = rows * inputs * outputs
        yield partial(torch.mm, x, weight.t(), out=x.new_empty(rows, outputs)), size
        if torch.backends.mkldnn.is_available() and dtype == torch.float32:  # mm uses it otherwise
            yield partial(onednn_linear, x, weight, None, False), size


def _seconds(product: Product, times: int = 1) -> float:
    """For each multiply-add."""
    start = time.perf_counter()
    for _ in range(times):
        product[0]()
    return (time.perf_counter() - start) / (times * product[1])
