"""`--amp` and `--no-amp`. The 16-bit type is chosen at each start, in `training/precision.py`."""

from __future__ import annotations

from mmengine.config import Config
from mmengine.device import get_device

from ...errors import UsageError
from .lookup import type_name


def set_amp(cfg: Config, amp: bool | None) -> None:
    """Follow the flag, if one was given. A 16-bit type that the config names stays."""
    if amp is None:
        return
    if 'runner_type' in cfg:
        _set_mmengines_amp(cfg, amp)
    elif not amp or cfg.get('mixed_precision') not in ('bf16', 'fp16'):
        cfg.mixed_precision = amp
    if not amp:
        for loop in ('val_cfg', 'test_cfg'):
            (cfg.get(loop) or {}).pop('fp16', None)


def _set_mmengines_amp(cfg: Config, amp: bool) -> None:
    """Another Runner than ours knows only mmengine's own settings."""
    if amp and get_device() == 'cpu':
        raise UsageError(f'--amp needs a GPU with runner_type={cfg.runner_type!r}')
    wrapper = cfg.get('optim_wrapper') or {}
    if amp:
        wrapper['type'] = 'AmpOptimWrapper'
        if cfg.get('test_cfg') is not None:
            cfg.test_cfg.fp16 = True
    elif type_name(wrapper) == 'AmpOptimWrapper':
        cfg.optim_wrapper = without_loss_scaling(wrapper)


def without_loss_scaling(wrapper: dict) -> dict:
    """Return the config of an AmpOptimWrapper as that of a plain one."""
    only_for_amp = ('loss_scale', 'dtype', 'use_fsdp')
    kept = {key: value for key, value in wrapper.items() if key not in only_for_amp}
    return dict(kept, type='OptimWrapper')
