"""`SwinBackbone`: `Swin`, with stock's signature and mmengine's way of getting weights."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.logging import print_log
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor

from .. import checkpoint, log
from ..errors import CheckpointError
from ..model import Swin, arguments, loading
from . import loaders
from .logs import log_through_mmengine


@MODELS.register_module()
class SwinBackbone(Swin, BaseModule):
    """`Swin` for mmdet and mmseg. It has its weights once `init_weights()` has been called.

    Args:
        pretrained: Short for `init_cfg`.
        convert_weights: Accepted for stock's sake. A file's format is detected.
        init_cfg: `dict(type='Pretrained', checkpoint=...)`, with an optional `prefix`.
    """

    def __init__(
        self,
        pretrain_img_size: int | Sequence[int] = 224,
        in_channels: int = 3,
        embed_dims: int = 96,
        patch_size: int = 4,
        window_size: int | Sequence[int] = 7,
        mlp_ratio: float = 4,
        depths: Sequence[int] = (2, 2, 6, 2),
        num_heads: Sequence[int] = (3, 6, 12, 24),
        strides: Sequence[int] = (4, 2, 2, 2),
        out_indices: Sequence[int] = (0, 1, 2, 3),
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        patch_norm: bool = True,
        drop_rate: float = 0.0,
        attn_drop_rate: float = 0.0,
        drop_path_rate: float = 0.1,
        use_abs_pos_embed: bool = False,
        act_cfg: Mapping[str, Any] = dict(type='GELU'),  # noqa: B006
        norm_cfg: Mapping[str, Any] = dict(type='LN'),  # noqa: B006
        with_cp: bool = False,
        pretrained: str | None = None,
        convert_weights: bool = False,
        frozen_stages: int = -1,
        init_cfg: Mapping[str, Any] | None = None,
        *,
        version: int = 1,
        pretrained_window_sizes: int | Sequence[int] = 0,
        backend: str = 'auto',
        allow_partial_load: bool = False,
        **unknown: Any,
    ) -> None:
        given = dict(locals())
        arguments.refuse_unknown(
            'SwinBackbone', unknown, inspect.signature(SwinBackbone).parameters
        )
        init_cfg = _pretrained_cfg(pretrained, init_cfg)
        log_through_mmengine()
        shared = inspect.signature(Swin).parameters.keys() - {'unknown'}
        super().__init__(**{name: given[name] for name in shared})
        self.init_cfg = init_cfg
        self.convert_weights = convert_weights
        self._has_loaded = False

    def forward(self, image: Tensor) -> list[Tensor]:
        if self.init_cfg and not self._has_loaded:
            message = 'SwinBackbone has random weights: call init_weights() to load its checkpoint'
            log.once(logging.WARNING, message)
        return super().forward(image)

    def init_weights(self) -> None:
        """Load the checkpoint that `init_cfg` names, or without one start from scratch."""
        cfg = _pretrained_cfg(None, self.init_cfg)
        if cfg is None:
            print_log('SwinBackbone has no init_cfg, and draws random weights', 'current')
            return super().init_weights()
        location = cfg['checkpoint']
        found = checkpoint.find_backbone(loaders.load(location), str(location), cfg.get('prefix'))
        loading.load_backbone(self, checkpoint.with_stated_windows(found))

    def _first_weights(self) -> None:
        """Draw none: stock draws none before `init_weights`, and one seed must serve both."""

    def _adapted(self, given: dict[str, Any], prefix: str) -> Mapping[str, Any]:
        """Fit `given` to this model. A file that mmengine loads must fit: it would only warn."""
        source = loaders.FILE_BEING_LOADED.get()
        has_stem = any(key.endswith(tuple(checkpoint.STEMS)) for key in given)
        if source and not has_stem:
            self._check_part(given, prefix, source)
        adapted = loading.adapted(self, given, bool(source), source or 'the state_dict')
        self._has_loaded |= has_stem or given.keys() == self.state_dict().keys()
        return adapted

    def _check_part(self, given: dict[str, Any], prefix: str, source: str) -> None:
        own = self.state_dict()
        if not given.keys() <= own.keys():
            checkpoint.find_backbone(given, source)  # which says what the file is instead
        if not given and not (self._has_loaded or self.allow_partial_load):
            raise CheckpointError(
                f'{source} has no weights under {prefix!r}, so the backbone would stay random. '
                "For a file of the backbone alone, use init_cfg=dict(type='Pretrained', "
                'checkpoint=...); to load only the rest of the model, set allow_partial_load=True'
            )
        are_adapters = given and given.keys().isdisjoint(checkpoint.standard_names(own).values())
        if len(given) < len(own) and not (are_adapters and self._has_loaded):
            log.warning(f'SwinBackbone: {source} sets {len(given)} of its {len(own)} tensors')


def _pretrained_cfg(pretrained: Any, init_cfg: Any) -> dict[str, Any] | None:
    """`pretrained=` and `init_cfg=` as one `init_cfg`."""
    if pretrained and init_cfg:
        raise ValueError('give pretrained or init_cfg, not both')
    if pretrained is not None:
        init_cfg = dict(type='Pretrained', checkpoint=pretrained)
    if isinstance(init_cfg, (list, tuple)) and len(init_cfg) == 1:
        init_cfg = init_cfg[0]
    if not init_cfg:
        return None
    allowed = {'type', 'checkpoint', 'prefix', 'map_location', '_scope_', '_delete_'}
    if not (isinstance(init_cfg, Mapping) and init_cfg.get('checkpoint')) or {*init_cfg} - allowed:
        raise ValueError(
            "init_cfg must be None or dict(type='Pretrained', checkpoint=FILE), "
            f'with an optional prefix=, got {init_cfg!r}'
        )
    return dict(init_cfg)
