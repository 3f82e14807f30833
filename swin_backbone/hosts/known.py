"""Which modules are a host's blocks, merges and stems, and which adapter stands in for each.

Nothing else recognises a module. Classes go by name, so that a library is imported only by those
who use it.
"""

from __future__ import annotations

import importlib
from collections.abc import Container, Iterable, Iterator

from torch import nn

from ..fusion import Engine, NotFusable
from .adapter import Adapter

_TIMM, _TORCHVISION = 'timm.models.swin_transformer', 'torchvision.models.swin_transformer'
_SWIN = 'transformers.models.swin.modeling_swin'
_SWINV2 = 'transformers.models.swinv2.modeling_swinv2'
_MASKFORMER = 'transformers.models.maskformer.modeling_maskformer_swin'
_DONUT = 'transformers.models.donut.modeling_donut_swin'

# The host's class, and its adapter in this package.
BLOCKS = {
    f'{_SWIN}.SwinLayer': 'transformers.swin_layer',
    f'{_SWINV2}.Swinv2Layer': 'transformers.NestedLayerV2',
    f'{_MASKFORMER}.MaskFormerSwinLayer': 'transformers.NestedLayer',
    f'{_DONUT}.DonutSwinLayer': 'transformers.NestedLayer',
    f'{_TIMM}.SwinTransformerBlock': 'timm.Block',
    f'{_TIMM}_v2.SwinTransformerV2Block': 'timm.BlockV2',
    f'{_TORCHVISION}.SwinTransformerBlock': 'torchvision.Block',
    f'{_TORCHVISION}.SwinTransformerBlockV2': 'torchvision.BlockV2',
    'mmdet.models.backbones.swin.SwinBlock': 'openmmlab.Block',
    'mmseg.models.backbones.swin.SwinBlock': 'openmmlab.Block',
}
MERGES = {
    f'{_SWIN}.SwinPatchMerging': 'transformers.Merge',
    f'{_SWINV2}.Swinv2PatchMerging': 'transformers.MergeV2',
    f'{_MASKFORMER}.MaskFormerSwinPatchMerging': 'transformers.Merge',
    f'{_DONUT}.DonutSwinPatchMerging': 'transformers.Merge',
    f'{_TIMM}.PatchMerging': 'adapter.Merge',
    f'{_TIMM}_v2.PatchMerging': 'adapter.MergeV2',
    f'{_TORCHVISION}.PatchMerging': 'adapter.Merge',
    f'{_TORCHVISION}.PatchMergingV2': 'adapter.MergeV2',
    'mmdet.models.layers.transformer.utils.PatchMerging': 'openmmlab.Merge',
    'mmseg.models.utils.embed.PatchMerging': 'openmmlab.Merge',
}
# Other models use these classes too. transformers' stem has no norm in it, so we would gain little.
STEMS = {
    'timm.layers.patch_embed.PatchEmbed': 'timm.Stem',
    'torch.nn.modules.container.Sequential': 'torchvision.Stem',
    'mmdet.models.layers.transformer.utils.PatchEmbed': 'openmmlab.Stem',
    'mmseg.models.utils.embed.PatchEmbed': 'openmmlab.Stem',
}
ALL = {**BLOCKS, **MERGES, **STEMS}


def full_name(kind: type) -> str:
    return f'{kind.__module__}.{kind.__qualname__}'


def _ancestor(kind: type, among: Container[str]) -> str | None:
    """The name of the host's class that `kind` is, or descends from."""
    return next((name for name in map(full_name, kind.__mro__) if name in among), None)


def is_block(module: nn.Module) -> bool:
    return _ancestor(type(module), BLOCKS) is not None


def parts_among(modules: Iterable[nn.Module]) -> Iterator[nn.Module]:
    """The blocks, merges and stems among a model's modules, with those of a subclass."""
    for module in modules:
        if is_block(module) or _ancestor(type(module), MERGES):
            yield module
        elif (stem := _stem_of(module)) is not None:
            yield stem


def _stem_of(parent: nn.Module) -> nn.Module | None:
    """The first part of a module that has Swin blocks, if it is a convolution and a norm."""
    first = next(parent.children(), None)
    if first is None or not _ancestor(type(first), STEMS):
        return None
    parts = list(first.children())
    if not parts or not isinstance(parts[-1], nn.LayerNorm):
        return None
    if isinstance(first, nn.Sequential):  # only torchvision's
        if [full_name(type(part)) for part in parts[1:-1]] != ['torchvision.ops.misc.Permute']:
            return None
    return first if any(map(is_block, parent.modules())) else None


def adapter_for(host: type, engine: Engine) -> Adapter:
    """The adapter for a part's class. Raises NotFusable if that only descends from a known one."""
    if full_name(host) not in ALL:
        raise NotFusable(f'it is a subclass of {_ancestor(host, ALL)}')
    file, name = ALL[full_name(host)].split('.')
    return getattr(importlib.import_module(f'{__package__}.{file}'), name)(host, engine)
