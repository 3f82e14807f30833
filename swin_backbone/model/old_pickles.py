"""Opening whole models that release 0.1 pickled, whose classes were in other files then.

A pickle names each class by its module, and holds its attributes. Later pickles name the files
beside this one and `openmmlab/backbone.py`, so a class that moves from there is listed here too.
"""

from __future__ import annotations

import sys
from collections import namedtuple
from types import ModuleType, SimpleNamespace
from typing import Any

from . import arguments, loading
from .attention import ShiftedWindowAttention
from .block import SwinBlock, SwinStage
from .drop_path import DropPath
from .merge import PatchMerging
from .mlp import Mlp
from .stem import PatchEmbed
from .window_attention import WindowAttentionV1, WindowAttentionV2


def supply_modules(backbone: type) -> None:
    """Let `pickle` import the modules of 0.1. `backbone` is today's `SwinBackbone`."""
    layers = (PatchEmbed, PatchMerging, Mlp, DropPath, SwinBlock, SwinStage)
    attention = (ShiftedWindowAttention, WindowAttentionV1, WindowAttentionV2)
    modules: dict[str, dict[str, type]] = {
        'backbone': {'SwinBackbone': backbone},
        'layers': {kind.__name__: kind for kind in layers},
        'attention': {kind.__name__: kind for kind in attention},
        'weights': {'Loader': SimpleNamespace},
        'ops.operands': {'StageShape': namedtuple('StageShape', 'width heads window cosine')},
    }
    for name, classes in modules.items():
        module = ModuleType(f'swin_backbone.{name}')
        vars(module).update(classes)
        sys.modules[module.__name__] = module


def upgrade(swin: Any) -> None:
    """Give a backbone that has just been unpickled today's attributes, if it has those of 0.1."""
    state = vars(swin)
    if '_stage_shapes' not in state:
        return
    del state['_stage_shapes']
    steps = []
    for module in swin.modules():  # a user may have wrapped any of them
        vars(module).pop('_fusable_parts', None)
        if isinstance(module, WindowAttentionV2):
            del module.scale  # the class's holds for all
        if isinstance(module, (PatchEmbed, PatchMerging)):
            steps.append(module.patch if isinstance(module, PatchEmbed) else module.stride)
    swin.strides = arguments.output_strides(steps, swin.out_indices)
    swin.channels = tuple(swin.num_features[i] for i in sorted(set(swin.out_indices)))
    swin.backend = state.pop('backend')
    swin._has_loaded, swin._was_built_empty = state.pop('_loader').has_loaded, False
    loading.mark_originals(swin)
