"""The test pipeline and the data preprocessor, as operations that can be traced.

While tracing, a size is a tensor, and Python's `min`, `int` and `if` would freeze it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmcv.transforms import Resize
from torch import Tensor, nn

from ..data.scaling import fit_bands
from ..prediction.model import TrainedModel
from .resizing import resize_bytes


def graph_input(model: TrainedModel, path: str) -> np.ndarray:
    """Return an image file as the graph takes it: (H, W, bands), unscaled; three bands are RGB."""
    reader = model.reader
    if reader.scaling:
        pixels = fit_bands(reader.load(path), reader.scaling.bands, path)
        is_bytes = reader.scaling.is_identity
    else:
        pixels = reader(path)
        is_bytes = reader.own_loader is None or pixels.dtype == np.uint8
    if pixels.shape[2] == 3 and model.reads_bgr:
        pixels = pixels[..., ::-1]
    if is_bytes:
        return np.ascontiguousarray(pixels.clip(0, 255), np.uint8)
    return np.ascontiguousarray(pixels, np.float32)


def size_of(x: Tensor, axes: tuple[int, ...] = (2, 3)) -> Tensor:
    """Return the lengths of these axes as a tensor, which the tracer follows."""
    return torch.stack([torch.scalar_tensor(x.shape[axis], dtype=torch.long) for axis in axes])


class Preprocessing(nn.Module):
    """Takes an image like `example` to the network's input."""

    def __init__(self, model: TrainedModel, example: np.ndarray) -> None:
        super().__init__()
        self.preprocessor, self.scaling = model.module.data_preprocessor, model.reader.scaling
        self.resizes = model.pipeline.transforms[:-1]
        self.is_8_bit = model.read(example).dtype == np.uint8
        self.bands = example.shape[2]
        self.to_bgr = model.reads_bgr and self.bands == 3
        self.swaps_bands = model.swaps_bands and self.bands == 3
        if model.is_segmenter:
            padding, self.fill = self.preprocessor.test_cfg or {}, self.preprocessor.pad_val
            self.least_size, self.divisor = padding.get('size'), padding.get('size_divisor') or 1
        else:
            self.least_size, self.divisor = None, self.preprocessor.pad_size_divisor
            self.fill = self.preprocessor.pad_value

    def pixels(self, image: Tensor) -> Tensor:
        """(H, W, bands) -> (1, bands, h, w), as the pipeline leaves it."""
        return self._from_bytes(image) if self.is_8_bit else self._from_floats(image)

    def _from_bytes(self, image: Tensor) -> Tensor:
        x = image.float()
        for resize in self.resizes:
            size = size_of(x, (0, 1))
            x = resize_bytes(x, size, _resized(size, resize))
        return self._as_read(x)

    def _from_floats(self, image: Tensor) -> Tensor:
        x = self._as_read(image.float())
        if self.scaling:
            low, high = torch.tensor([self.scaling.low, self.scaling.high])[..., None, None]
            x = ((x - low) * (255 / (high - low))).nan_to_num(0.0, 255.0, 0.0)
        for resize in self.resizes:
            size: Any = _resized(size_of(x), resize).unbind()
            x = F.interpolate(x, size, mode='bilinear', align_corners=False)
        return x

    def _as_read(self, image: Tensor) -> Tensor:
        """(H, W, bands) -> (1, bands, H, W), with the bands in the order of the config's loader."""
        x = image.permute(2, 0, 1)[None]
        return x[:, [2, 1, 0]] if self.to_bgr else x

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network's input, and its (height, width) without the padding."""
        x = self.pixels(image)
        if self.swaps_bands:
            x = x[:, [2, 1, 0]]
        if hasattr(self.preprocessor, 'mean'):
            x = (x - self.preprocessor.mean) / self.preprocessor.std
        size = size_of(x)
        padded = (size + self.divisor - 1) // self.divisor * self.divisor
        if self.least_size:
            padded = torch.maximum(size, torch.tensor(self.least_size))
        below, right = (padded - size).unbind()
        return F.pad(x, (0, right, 0, below), value=float(self.fill)), size  # type: ignore[arg-type]


def _resized(size: Tensor, resize: Resize) -> Tensor:
    """Return the size after a `Resize`, in Python's own precision so that halves round alike."""
    size = size.double()
    if resize.scale:
        target = torch.tensor(resize.scale[::-1], dtype=torch.double)
    else:
        target = (size * torch.tensor(resize.scale_factor[::-1], dtype=torch.double) + 0.5).floor()
    if resize.keep_ratio:
        (long, short), (most, least) = _long_and_short(size), _long_and_short(target)
        factor = torch.minimum(most / long, least / short)
        target = (size * factor + 0.5).floor()
    return target.clamp(min=1).long()


def _long_and_short(size: Tensor) -> tuple[Tensor, Tensor]:
    """Return sides of shape (1,). Scalars would be in fp32, and OpenVINO gets `amax` wrong."""
    return torch.maximum(size[:1], size[1:]), torch.minimum(size[:1], size[1:])
