"""Giving a backbone its weights: from scratch, from a file, or from a whole model's state."""

from __future__ import annotations

import logging
from typing import Any

import torch
from mmengine.logging import print_log
from mmengine.model.weight_init import constant_init, trunc_normal_, trunc_normal_init
from torch import Tensor, nn

from . import checkpoint
from .attention import WindowAttention, WindowAttentionV1
from .errors import CheckpointError
from .layers import SwinBlock


def initialise(backbone: Any) -> None:
    print_log('SwinBackbone has no init_cfg, and starts from random weights', 'current')
    if backbone.use_abs_pos_embed:
        trunc_normal_(backbone.absolute_pos_embed, std=0.02)
    for module in backbone.modules():
        if isinstance(module, nn.Linear):
            trunc_normal_init(module, std=0.02, bias=0.0)
        elif isinstance(module, nn.LayerNorm):
            constant_init(module, 1.0)

    # The authors' code does the rest, and stock does not. The random state is put back, so that
    # whatever is seeded after this still follows a run on stock.
    device = next(backbone.parameters()).device
    with torch.random.fork_rng([device] if device.type == 'cuda' else []):
        for module in backbone.modules():
            if isinstance(module, WindowAttentionV1):
                trunc_normal_(module.relative_position_bias_table, std=0.02)
            elif isinstance(module, SwinBlock) and module.post_norm:
                constant_init(module.norm1, 0.0)
                constant_init(module.norm2, 0.0)


class Loader:
    """Takes checkpoints to one backbone, and remembers whether any has arrived."""

    def __init__(self, pos_grid: tuple[int, int]) -> None:
        self.pos_grid = pos_grid
        self.has_loaded = False

    def load_file(self, backbone: Any, location: str, prefix: str | None) -> None:
        found = checkpoint.find_backbone(checkpoint.load(location), str(location), prefix)
        own = _own_state(backbone)
        backbone.load_state_dict({**own, **self._fit(backbone, found, own)})

    def adapt_in_place(self, backbone: Any, state: dict[str, Any], prefix: str) -> None:
        """Turn the entries of `state` under `prefix` into what the backbone's layers expect."""
        given = {key[len(prefix) :]: state[key] for key in state if key.startswith(prefix)}
        own = _own_state(backbone)
        if _is_same_layout(given, own):
            self.has_loaded = True
            return

        source = checkpoint.origin(given)
        if not given and not (self.has_loaded or backbone.allow_partial_load):
            raise CheckpointError(
                f'{source} has no weights under {prefix!r}, so the backbone would stay random. '
                "For a file of the backbone alone, use init_cfg=dict(type='Pretrained', "
                'checkpoint=...); to load only the rest of the model, set allow_partial_load=True'
            )
        if given.keys() <= own.keys() and checkpoint.STEM not in given:  # a chosen few
            message = f'SwinBackbone: {source} sets {len(given)} of its {len(own)} tensors'
            print_log(message, 'current', logging.WARNING)
            return

        found = checkpoint.find_backbone(given, source)
        fitted = self._fit(backbone, found, own)
        # What stock would call an unexpected key stays, so that strict loading sees it.
        is_native = checkpoint.STEM in given
        unexpected = {*found.tensors, *(found.dropped if is_native else ())} - own.keys()
        for key in given:
            if key not in unexpected:
                del state[prefix + key]
        state.update({prefix + key: value for key, value in fitted.items()})

    def _fit(
        self, backbone: Any, found: checkpoint.Backbone, own: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        fitted, report = checkpoint.fit(found, own, self.pos_grid, backbone.allow_partial_load)
        print_log(str(report), 'current', logging.WARNING if report.cautions else logging.INFO)
        self.has_loaded = True
        return fitted


def _own_state(backbone: nn.Module) -> dict[str, Any]:
    state = dict(backbone.state_dict())
    for name, module in backbone.named_modules():
        if isinstance(module, WindowAttention):
            state.update({f'{name}.{key}': value for key, value in module.geometry().items()})
    return state


def _is_same_layout(given: dict[str, Any], own: dict[str, Any]) -> bool:
    def agrees(key: str) -> bool:
        if getattr(given[key], 'shape', None) != getattr(own[key], 'shape', None):
            return False
        if key.endswith('relative_coords_table'):  # depends on pretrained_window_sizes too
            return torch.allclose(given[key].float().cpu(), own[key].cpu(), atol=1e-2)
        return True

    return given.keys() == own.keys() and all(map(agrees, own))
