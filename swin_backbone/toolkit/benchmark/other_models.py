"""Other people's models with a Swin inside, each of which has a mode of the benchmark."""

from __future__ import annotations

import importlib.metadata
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from ...errors import UsageError, require
from . import birefnet
from .workloads import Case


class OtherModel(NamedTuple):
    title: str
    build: Callable[[Case], nn.Module]
    size: tuple[int, int]  # of the input, unless the user gives one
    channels: int = 3
    slices: int | None = None  # of a volume or a video


class _Listed(nn.Module):
    """A model that returns a list of tensors, as the benchmark's steps expect."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> list[Tensor]:
        out = self.model(x)
        return [out] if isinstance(out, Tensor) else list(out)


class _Predicting(_Listed):
    """Stays in evaluation mode when it is trained. BiRefNet's training mode needs kornia."""

    def train(self, mode: bool = True) -> _Predicting:
        return super().train(False)


def _swinir(width: int, groups: int, upsampler: str, case: Case) -> nn.Module:
    """As published for enlarging twice. It is built for the case's size, so it keeps its masks."""
    require('spandrel', 'This benchmark')
    swinir = importlib.import_module('spandrel.architectures.SwinIR').SwinIR
    shape = dict(embed_dim=width, depths=[6] * groups, num_heads=[6] * groups, mlp_ratio=2)
    size = [-(-side // 8) * 8 for side in (case.height, case.width)]
    options = dict(img_size=size, window_size=8, upscale=2, upsampler=upsampler)
    return _Listed(swinir(**shape, **options, drop_path_rate=case.swin.drop_path_rate))


def _authors_detector(case: Case) -> nn.Module:
    """The authors publish no package. This one holds their file, which imports only timm."""
    package = 'transparent-background'
    try:
        installed = importlib.metadata.distribution(package)
    except importlib.metadata.PackageNotFoundError:
        raise UsageError(f'This benchmark needs: pip install --no-deps timm {package}') from None
    file = installed.locate_file('transparent_background/backbones/SwinTransformer.py')
    spec: Any = importlib.util.spec_from_file_location('authors_swin', str(file))
    code = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(code)
    model = code.SwinTransformer(drop_path_rate=case.swin.drop_path_rate)
    model.register_forward_hook(lambda _, __, maps: maps[1:])  # it adds the stem's to the four
    return _Listed(model)


def _swinunetr(is_whole: bool, case: Case) -> nn.Module:
    nets = require('monai', 'This benchmark').networks.nets
    model = nets.SwinUNETR(1, 14, feature_size=48, dropout_path_rate=case.swin.drop_path_rate)
    return _Listed(model if is_whole else model.swinViT)


def _video(case: Case) -> nn.Module:
    video = require('torchvision', 'This benchmark').models.video
    shape = ([2, 4, 4], 96, [2, 2, 6, 2], [3, 6, 12, 24], [8, 7, 7])
    return _Listed(video.SwinTransformer3d(*shape, stochastic_depth_prob=case.swin.drop_path_rate))


def _birefnet(case: Case) -> nn.Module:
    assert case.code is not None
    return _Predicting(birefnet.lite(case.code)).eval()


OTHER_MODELS = {
    'birefnet': OtherModel('BiRefNet-lite', _birefnet, (512, 512)),
    'swinir': OtherModel('SwinIR', partial(_swinir, 180, 6, 'pixelshuffle'), (128, 128)),
    'swinir-light': OtherModel(
        'SwinIR-light', partial(_swinir, 60, 4, 'pixelshuffledirect'), (128, 128)
    ),
    'authors': OtherModel(
        "the authors' detection backbone, Swin-T", _authors_detector, (800, 1344)
    ),
    'swinunetr': OtherModel('SwinUNETR-48', partial(_swinunetr, True), (96, 96), 1, 96),
    'swinunetr-swin': OtherModel(
        "SwinUNETR-48's Swin", partial(_swinunetr, False), (96, 96), 1, 96
    ),
    'video': OtherModel('Video Swin-T', _video, (224, 224), 3, 16),
}
