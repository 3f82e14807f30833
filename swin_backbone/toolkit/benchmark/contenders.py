"""One architecture as each library builds it. Every model maps images to a list of four maps."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ...backends.selection import NAMES as BACKENDS
from ...hosts import accelerate
from ...openmmlab import SwinBackbone
from ..runtimes import in_onnxruntime, in_openvino, traced
from .other_models import OTHER_MODELS
from .workloads import Architecture, Case

if TYPE_CHECKING:
    from transformers import PretrainedConfig

MODELS: dict[str, dict[str, Any]] = {
    'T': dict(embed_dims=96, depths=(2, 2, 6, 2), num_heads=(3, 6, 12, 24)),
    'S': dict(embed_dims=96, depths=(2, 2, 18, 2), num_heads=(3, 6, 12, 24)),
    'B': dict(embed_dims=128, depths=(2, 2, 18, 2), num_heads=(4, 8, 16, 32)),
    'L': dict(embed_dims=192, depths=(2, 2, 18, 2), num_heads=(6, 12, 24, 48)),
}
# The demo's, whose layers are so small that the time between them counts.
DEMO: dict[str, Any] = dict(embed_dims=32, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8))
STOCK = {1: 'mmdet', 2: 'timm'}  # the usual library for each version of Swin


def build(name: str, case: Case) -> nn.Module:
    """The model of a library or a runtime, or of its variant: 'timm', 'ours, with_cp'."""
    library, _, variant = name.partition(', ')
    options: dict[str, Any] = dict(with_cp=True) if variant == 'with_cp' else {}
    if name in RUNTIMES:
        return _in_runtime(name, case)
    if library == 'ours':
        backend = variant if variant in BACKENDS else 'auto'
        return SwinBackbone(**case.swin._asdict(), **options, backend=backend)
    builder = OTHER_MODELS[library].build if library in OTHER_MODELS else LIBRARIES[library]
    model = builder(case, **options)
    return accelerate(model) if variant == 'accelerated' else model


def transformers_config(swin: Architecture) -> PretrainedConfig:
    from transformers import SwinConfig, Swinv2Config

    size = 64 * swin.window_size  # large enough that it shrinks no window
    kind: Any = SwinConfig if swin.version == 1 else Swinv2Config
    return kind(**_peer_arguments(swin), image_size=size, out_indices=[1, 2, 3, 4])


def _peer_arguments(swin: Architecture) -> dict[str, Any]:
    """The architecture under the names of timm and transformers."""
    shape = dict(embed_dim=swin.embed_dims, depths=[*swin.depths], num_heads=[*swin.num_heads])
    return dict(shape, window_size=swin.window_size, drop_path_rate=swin.drop_path_rate)


def _mmdet(case: Case, with_cp: bool = False) -> nn.Module:
    from mmdet.models.backbones import SwinTransformer

    arguments = case.swin._asdict()
    if arguments.pop('version') == 2:
        raise NotImplementedError('it has no SwinV2')
    return SwinTransformer(**arguments, with_cp=with_cp)


def _timm(case: Case) -> nn.Module:
    from timm.models import SwinTransformer, SwinTransformerV2

    model = (SwinTransformer if case.swin.version == 1 else SwinTransformerV2)(
        **_peer_arguments(case.swin),
        img_size=(case.height, case.width),
        strict_img_size=not case.size_varies,  # a fixed size lets it keep its masks
    )
    first, *later = model.layers
    return _Stages([nn.Sequential(model.patch_embed, first), *later])


def _torchvision(case: Case) -> nn.Module:
    from torchvision.models import swin_transformer as swin

    arguments = _peer_arguments(case.swin)
    arguments.update(patch_size=[4, 4], window_size=[case.swin.window_size] * 2)
    arguments.update(stochastic_depth_prob=arguments.pop('drop_path_rate'))
    if case.swin.version == 2:
        arguments.update(block=swin.SwinTransformerBlockV2, downsample_layer=swin.PatchMergingV2)
    features = swin.SwinTransformer(**arguments).features
    return _Stages([features[i : i + 2] for i in range(0, 8, 2)])


def _transformers(case: Case) -> nn.Module:
    from transformers import AutoBackbone

    backbone = AutoBackbone.from_config(transformers_config(case.swin))
    return _Adapter(lambda x: backbone(x).feature_maps, backbone)


def _in_runtime(name: str, case: Case) -> nn.Module:
    if not importlib.util.find_spec(name):  # before the slow tracing
        raise ModuleNotFoundError(name=name)
    if case.size_varies or case.device.type != 'cpu':
        raise NotImplementedError('it is timed on a CPU, and at one size')
    if name == 'openvino' and case.dtype in _OPENVINO_PRECISIONS:
        precision = _OPENVINO_PRECISIONS[case.dtype]
        run = in_openvino(_stock_graph(case), share_outputs=True, precision=precision)
    elif case.dtype is torch.float32:
        run = in_onnxruntime(_stock_graph(case))
    else:
        raise NotImplementedError(f'it is not timed in {case.dtype}')
    return _Adapter(lambda x: run(x.numpy()).values())


@lru_cache(maxsize=1)
def _stock_graph(case: Case) -> bytes:
    """ONNX for this one size, which lets a runtime fold away all that depends on it."""
    return traced(build(STOCK[case.swin.version], case), case.images(0), {})


LIBRARIES: dict[str, Callable[..., nn.Module]] = dict(
    mmdet=_mmdet, timm=_timm, torchvision=_torchvision, transformers=_transformers
)
RUNTIMES = ('openvino', 'onnxruntime')
_OPENVINO_PRECISIONS = {torch.float32: 'f32', torch.bfloat16: 'bf16'}


class _Stages(nn.ModuleList):
    """A classifier's stages. It has no output norms or transposes, which slightly favours it."""

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self:
            x = stage(x)
            maps.append(x)
        return maps


class _Adapter(nn.Module):
    """A function from images to maps as a module. `model` holds its weights, if torch has them."""

    def __init__(self, maps: Callable[[Tensor], Iterable], model: nn.Module | None = None) -> None:
        super().__init__()
        self.maps, self.model = maps, model

    def forward(self, x: Tensor) -> list[Tensor]:
        return list(self.maps(x))
