"""UPerNet's prediction over the model's own layers, whole or sliding, for any image size."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmengine.model import BaseModel
from torch import Tensor, nn

from ..prediction.model import TrainedModel
from .preprocessing import Preprocessing, size_of
from .support import SupportedParts, require_supported

_PARTS: SupportedParts = {
    '': ('EncoderDecoder',),
    'data_preprocessor': ('SegDataPreProcessor',),
    'neck': ('FPN', None),
    'decode_head': ('UPerHead',),
}


class UperNetGraph(nn.Module):
    """Maps an image to its label map. `outputs` gives that tensor's name and free axes."""

    outputs = dict(label_map={0: 'height', 1: 'width'})

    @staticmethod
    def require_supported(model: TrainedModel) -> None:
        """Raise a UsageError that names the first part that this graph lacks."""
        require_supported(model, _PARTS)

    def __init__(self, model: BaseModel, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model, self.preprocessing = model, preprocessing
        self.head = copy.deepcopy(model.decode_head)
        for branch in self.head.psp_modules:
            branch[0] = _AveragePool(branch[0].output_size)

    def forward(self, image: Tensor) -> Tensor:
        x, size = self.preprocessing(image)
        logits = self._slide(x) if self.model.test_cfg.mode == 'slide' else self._logits(x)
        logits = self._resize(logits[:, :, : size[0], : size[1]], image.shape[:2])[0]
        if self.head.out_channels == 1:
            return (logits[0].sigmoid() > self.head.threshold).long()
        return logits.argmax(0)

    def _logits(self, x: Tensor) -> Tensor:
        return self._resize(self.head(self.model.extract_feat(x)), x.shape[2:])

    def _resize(self, x: Tensor, size: Sequence[int]) -> Tensor:
        return F.interpolate(x, size, mode='bilinear', align_corners=self.model.align_corners)

    def _slide(self, x: Tensor) -> Tensor:
        """All the crops go through the model as one batch, and their logits are averaged."""
        settings, size = self.model.test_cfg, size_of(x)
        rows, columns = (_crops(size[i], settings.crop_size[i], settings.stride[i]) for i in (0, 1))
        (down, height), (across, width) = rows.shape, columns.shape
        rows, columns = rows.flatten(), columns.flatten()
        crops = x[0].index_select(1, rows).index_select(2, columns)
        crops = crops.reshape(-1, down, height, across, width).permute(1, 3, 0, 2, 4)
        logits = self._logits(crops.reshape(-1, self.preprocessing.bands, height, width))
        logits = logits.reshape(down, across, -1, height, width).permute(2, 0, 3, 1, 4)
        logits = logits.reshape(-1, down * height, across * width)
        return (_averaging(rows, size[0]) @ logits @ _averaging(columns, size[1]).t())[None]


def _crops(length: Tensor, side: int, stride: int) -> Tensor:
    """Return (crops, side): each crop's pixels along one axis. The last is moved back to fit."""
    excess = (length - side).clamp(min=0)
    count = (excess + stride - 1) // stride + 1
    starts = torch.minimum(torch.arange(count) * stride, excess)  # type: ignore[call-overload]
    return starts[:, None] + torch.arange(length - excess)  # type: ignore[call-overload]


def _averaging(pixels: Tensor, length: Tensor) -> Tensor:
    """Return (length, pixels) weights that average the crops' `pixels` at each position."""
    shows = (torch.arange(length)[:, None] == pixels).float()  # type: ignore[call-overload]
    return shows / shows.sum(1, keepdim=True)


class _AveragePool(nn.Module):
    """AdaptiveAvgPool2d, which ONNX has only for sizes that are known and divide evenly."""

    def __init__(self, bins: int | tuple[int, int]) -> None:
        super().__init__()
        self.bins = (bins, bins) if isinstance(bins, int) else bins

    def forward(self, x: Tensor) -> Tensor:
        def weights(length: int, bins: int) -> Tensor:
            index, position = torch.arange(bins)[:, None], torch.arange(length)
            start, end = index * length // bins, ((index + 1) * length + bins - 1) // bins
            return ((position >= start) & (position < end)).float() / (end - start).float()

        return weights(x.shape[2], self.bins[0]) @ x @ weights(x.shape[3], self.bins[1]).t()
