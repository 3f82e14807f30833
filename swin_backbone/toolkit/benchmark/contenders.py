"""One architecture as each library builds it. Every model maps images to a list of four maps."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest.mock import MagicMock

from torch import Tensor, nn

from ...backends.selection import NAMES
from ...hosts import accelerate
from ...openmmlab import SwinBackbone

MODELS: dict[str, dict[str, Any]] = {
    'T': dict(embed_dims=96, depths=(2, 2, 6, 2), num_heads=(3, 6, 12, 24)),
    'S': dict(embed_dims=96, depths=(2, 2, 18, 2), num_heads=(3, 6, 12, 24)),
    'B': dict(embed_dims=128, depths=(2, 2, 18, 2), num_heads=(4, 8, 16, 32)),
    'L': dict(embed_dims=192, depths=(2, 2, 18, 2), num_heads=(6, 12, 24, 48)),
}
# The demo's, whose layers are so small that the time between them counts.
DEMO = dict(embed_dims=32, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8))


class Spec(NamedTuple):
    shape: dict[str, Any]  # one of the above
    version: int
    window: int
    size: tuple[int, int]
    size_varies: bool
    drop_path: float = 0.0

    def arguments(self) -> dict[str, Any]:
        return dict(self.shape, window_size=self.window, drop_path_rate=self.drop_path)

    def peer_arguments(self) -> dict[str, Any]:
        width, depths, heads = self.shape.values()
        return dict(embed_dim=width, depths=list(depths), num_heads=list(heads))


def stock_class() -> type[nn.Module]:
    """mmdet's Swin. It uses no compiled op, so with mmcv-lite a stand-in for them will do."""
    if 'mmcv._ext' not in sys.modules and importlib.util.find_spec('mmcv._ext') is None:
        sys.modules['mmcv._ext'] = MagicMock(
            __spec__=importlib.machinery.ModuleSpec('mmcv._ext', None)
        )
    from mmdet.models.backbones.swin import SwinTransformer

    return SwinTransformer


def ours(spec: Spec, **options: Any) -> nn.Module:
    return SwinBackbone(**spec.arguments(), version=spec.version, **options)


def mmdet(spec: Spec, **options: Any) -> nn.Module:
    if spec.version == 2:
        raise NotImplementedError('it has no SwinV2')
    return stock_class()(**spec.arguments(), **options)


def timm(spec: Spec) -> nn.Module:
    from timm.models import SwinTransformer, SwinTransformerV2

    model = (SwinTransformer if spec.version == 1 else SwinTransformerV2)(
        **spec.peer_arguments(),
        img_size=spec.size,
        strict_img_size=not spec.size_varies,  # a fixed size lets it keep its masks
        window_size=spec.window,
        drop_path_rate=spec.drop_path,
    )
    stages = list(model.layers)
    return _Stages([nn.Sequential(model.patch_embed, stages[0]), *stages[1:]])


def torchvision(spec: Spec) -> nn.Module:
    from torchvision.models import swin_transformer as swin

    v2 = dict(block=swin.SwinTransformerBlockV2, downsample_layer=swin.PatchMergingV2)
    features = swin.SwinTransformer(
        **spec.peer_arguments(),
        patch_size=[4, 4],
        window_size=[spec.window] * 2,
        stochastic_depth_prob=spec.drop_path,
        **(v2 if spec.version == 2 else {}),
    ).features
    return _Stages([features[i : i + 2] for i in range(0, 8, 2)])


def transformers_config(spec: Spec) -> Any:
    from transformers import SwinConfig, Swinv2Config

    kind: Any = SwinConfig if spec.version == 1 else Swinv2Config
    return kind(
        **spec.peer_arguments(),
        image_size=64 * spec.window,  # large enough that it shrinks no window
        window_size=spec.window,
        drop_path_rate=spec.drop_path,
        out_indices=[1, 2, 3, 4],
    )


def transformers(spec: Spec) -> nn.Module:
    from transformers import AutoBackbone

    return _FeatureMaps(AutoBackbone.from_config(transformers_config(spec)))


PEERS: dict[str, Callable[[Spec], nn.Module]] = {
    peer.__name__: peer for peer in (mmdet, timm, torchvision, transformers)
}


def build(name: str, spec: Spec) -> nn.Module:
    """`name` is a library, and perhaps a variant: 'timm', 'ours, with_cp'."""
    library, _, variant = name.partition(', ')
    if variant == 'with_cp':
        return {'mmdet': mmdet, 'ours': ours}[library](spec, with_cp=True)
    if variant == 'accelerated':
        return accelerate(PEERS[library](spec))
    if variant in NAMES:
        return ours(spec, backend=variant)
    return (ours if library == 'ours' else PEERS[library])(spec)


class _Stages(nn.ModuleList):
    """A classifier's stages. It has no output norms or transposes, which slightly favours it."""

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self]


class _FeatureMaps(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, x: Tensor) -> list[Tensor]:
        return list(self.backbone(x).feature_maps)
