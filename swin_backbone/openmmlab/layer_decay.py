"""Layer-wise learning-rate decay that follows Swin's stages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mmengine.optim import DefaultOptimWrapperConstructor
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS
from torch import nn

from ..model import Swin

_NO_DECAY = ('relative_position_bias_table', 'absolute_pos_embed', 'logit_scale', 'cpb_mlp')


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class SwinLayerDecay(DefaultOptimWrapperConstructor):
    """Multiplies the learning rate by `paramwise_cfg['decay_rate']` for each block from the top.

    Necks, heads and the backbone's output norms keep the full rate. A merge goes with the block
    before it. Norms, position biases and embeddings, and V2's temperature get no weight decay.
    The other keys of `paramwise_cfg` work as usual, and their `lr_mult` multiplies in.
    """

    def __init__(self, optim_wrapper_cfg: dict, paramwise_cfg: dict | None = None) -> None:
        others = dict(paramwise_cfg or {})
        self.decay_rate = others.pop('decay_rate', None)
        if not isinstance(self.decay_rate, (int, float)) or not 0 < self.decay_rate <= 1:
            raise ValueError(
                'SwinLayerDecay needs paramwise_cfg=dict(decay_rate=...), above 0 and at most 1, '
                f'got {self.decay_rate!r}'
            )
        # Given an empty paramwise_cfg, mmengine would never call add_params.
        super().__init__(optim_wrapper_cfg, {'custom_keys': {}, **others})

    def add_params(
        self, params: list[dict], module: nn.Module, prefix: str = '', **options: Any
    ) -> None:
        super().add_params(params, module, prefix, **options)
        if prefix:  # mmengine calls this again for every submodule
            return
        backbones = [m for m in module.modules() if isinstance(m, Swin)]
        if not backbones:
            raise ValueError(f'SwinLayerDecay found no SwinBackbone in {type(module).__name__}')
        steps = {p: step for backbone in backbones for p, step in _steps_from_top(backbone)}
        exempt = {p for m in module.modules() if _is_norm(m) for p in m.parameters()}
        exempt |= {p for name, p in module.named_parameters() if {*name.split('.')} & {*_NO_DECAY}}
        for group in params:
            (parameter,) = group['params']
            group['lr'] = group.get('lr', self.base_lr) * self.decay_rate ** steps.get(parameter, 0)
            if parameter in exempt:
                group['weight_decay'] = 0.0


def _is_norm(module: nn.Module) -> bool:
    return isinstance(module, (nn.LayerNorm, nn.GroupNorm)) or hasattr(module, 'running_mean')


def _steps_from_top(backbone: Swin) -> Iterator[tuple[nn.Parameter, int]]:
    """Yield each parameter, with the number of times that its rate decays."""
    step = 1
    for stage in reversed(backbone.stages[: max(backbone.out_indices) + 1]):
        if stage.downsample is not None:
            yield from ((p, step) for p in stage.downsample.parameters())
        for block in reversed(stage.blocks):
            yield from ((p, step) for p in block.parameters())
            step += 1
    yield from ((p, step) for p in backbone.patch_embed.parameters())
    yield from ((p, step) for p in backbone.parameters(recurse=False))
