"""Giving a config's model our kernels: in the toolboxes' Swin, and around deformable attention."""

from __future__ import annotations

from mmengine.config import Config
from torch import nn

from ..errors import UsageError
from ..hosts import accelerate, can_accelerate


def accelerate_model(model: nn.Module, cfg: Config) -> None:
    """Accelerate the model, which is on its device, unless the config says `accelerate = False`."""
    is_wanted = cfg.get('accelerate', True)
    if not isinstance(is_wanted, bool):
        raise UsageError(f'accelerate must be True or False, got {is_wanted!r}')
    if is_wanted and can_accelerate(model):
        accelerate(model)
