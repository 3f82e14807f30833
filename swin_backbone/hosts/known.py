"""The hosts' classes, by name, so that a library is imported only by those who use it."""

from __future__ import annotations

import importlib

from .adapter import Adapter

_TIMM, _TORCHVISION = 'timm.models.swin_transformer', 'torchvision.models.swin_transformer'
_SWIN = 'transformers.models.swin.modeling_swin'
_SWINV2 = 'transformers.models.swinv2.modeling_swinv2'
_MASKFORMER = 'transformers.models.maskformer.modeling_maskformer_swin'

# The host's class, and its adapter in this package.
BLOCKS = {
    f'{_SWIN}.SwinLayer': 'transformers.SwinLayer',
    f'{_SWINV2}.Swinv2Layer': 'transformers.Swinv2Layer',
    f'{_MASKFORMER}.MaskFormerSwinLayer': 'transformers.MaskFormerSwinLayer',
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
    f'{_TIMM}.PatchMerging': 'adapter.Merge',
    f'{_TIMM}_v2.PatchMerging': 'adapter.MergeV2',
    f'{_TORCHVISION}.PatchMerging': 'adapter.Merge',
    f'{_TORCHVISION}.PatchMergingV2': 'adapter.MergeV2',
    'mmdet.models.layers.transformer.utils.PatchMerging': 'openmmlab.Merge',
    'mmseg.models.utils.embed.PatchMerging': 'openmmlab.Merge',
}
ALL = {**BLOCKS, **MERGES}


def full_name(kind: type) -> str:
    return f'{kind.__module__}.{kind.__qualname__}'


def adapter_for(kind: type) -> type[Adapter]:
    file, name = ALL[full_name(kind)].split('.')
    return getattr(importlib.import_module(f'{__package__}.{file}'), name)
