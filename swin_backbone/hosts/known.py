"""Which modules are a host's blocks, merges and stems, and which adapter stands in for each.

Nothing else recognises a module. A library's classes go by name, so that it is imported only by
those who use it. Any other class goes by its structure.
"""

from __future__ import annotations

import importlib
from collections.abc import Container, Iterator
from typing import NamedTuple

from torch import nn

from ..fusion import Engine, Fusable, NotFusable
from . import layout
from .adapter import Adapter

_TIMM, _TORCHVISION = 'timm.models.swin_transformer', 'torchvision.models.swin_transformer'
_SWIN = 'transformers.models.swin.modeling_swin'
_SWINV2 = 'transformers.models.swinv2.modeling_swinv2'
_SWIN2SR = 'transformers.models.swin2sr.modeling_swin2sr'
_MASKFORMER = 'transformers.models.maskformer.modeling_maskformer_swin'
_DONUT = 'transformers.models.donut.modeling_donut_swin'
_CLAP = 'transformers.models.clap.modeling_clap'

# The host's class, and its adapter in this package.
BLOCKS = {
    f'{_SWIN}.SwinLayer': 'transformers.swin_layer',
    f'{_SWINV2}.Swinv2Layer': 'transformers.NestedLayerV2',
    f'{_SWIN2SR}.Swin2SRLayer': 'transformers.NestedLayerV2',
    f'{_CLAP}.ClapAudioLayer': 'transformers.NestedLayer',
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
    f'{_CLAP}.ClapAudioPatchMerging': 'transformers.Merge',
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


class Part(NamedTuple):
    """A module that an adapter may stand in for."""

    module: nn.Module
    role: str  # 'block', 'merge' or 'stem'


def full_name(kind: type) -> str:
    return f'{kind.__module__}.{kind.__qualname__}'


def _ancestor(kind: type, among: Container[str]) -> str | None:
    """The name of the host's class that `kind` is, or descends from."""
    return next((name for name in map(full_name, kind.__mro__) if name in among), None)


def is_block(module: nn.Module) -> bool:
    """Whether the module is a Swin block, and not one of our own."""
    if _ancestor(type(module), BLOCKS):
        return True
    return layout.is_block(module) and not isinstance(module, Fusable)


def parts_of(model: nn.Module) -> Iterator[Part]:
    """The blocks, merges and stems of a model, with those of a subclass."""
    for module in model.modules():
        if is_block(module):
            yield Part(module, 'block')
        elif _ancestor(type(module), MERGES):
            yield Part(module, 'merge')
        else:
            found = list(_copied_merges_and_stems(module))
            if found and any(map(is_block, module.modules())):
                yield from found


def _copied_merges_and_stems(parent: nn.Module) -> Iterator[Part]:
    """Children that count only beside Swin blocks, since other models have their like."""
    for place, child in enumerate(parent.children()):
        if _ancestor(type(child), MERGES) or isinstance(child, Fusable):
            continue
        if _ancestor(type(child), STEMS):
            if place == 0 and _ends_in_norm(child):
                yield Part(child, 'stem')
        elif layout.is_merge(child):
            yield Part(child, 'merge')
        elif layout.is_stem(child):
            yield Part(child, 'stem')


def _ends_in_norm(stem: nn.Module) -> bool:
    parts = list(stem.children())
    if isinstance(stem, nn.Sequential):  # only torchvision's
        if [full_name(type(part)) for part in parts[1:-1]] != ['torchvision.ops.misc.Permute']:
            return False
    return bool(parts) and isinstance(parts[-1], nn.LayerNorm)


def adapter_for(host: type, role: str, engine: Engine) -> Adapter:
    """The adapter for a part's class. Raises NotFusable if that descends from a library's."""
    if full_name(host) not in ALL and (ancestor := _ancestor(host, ALL)):
        raise NotFusable(f'it is a subclass of {ancestor}')
    file, name = ALL.get(full_name(host), f'copies.{role.title()}').split('.')
    return getattr(importlib.import_module(f'{__package__}.{file}'), name)(host, engine)
