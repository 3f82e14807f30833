"""Mixed precision: which 16-bit type a job uses on its device, and the loss scaling of fp16.

A config says only what it wants, in `mixed_precision`. So a run can resume on another device.
"""

from __future__ import annotations

import logging
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import all_gather_object

from ... import log
from ...errors import UsageError
from ..config.amp import without_loss_scaling
from ..config.lookup import type_name

_SETTINGS = (None, False, True, 'gpu', 'bf16', 'fp16')


def choose_dtype(cfg: Config) -> torch.dtype | None:
    """Return the type that we run the model in, or None if we do not mix. Every rank calls this."""
    setting, device = cfg.get('mixed_precision'), get_device()
    if setting not in _SETTINGS:
        raise UsageError(
            f"mixed_precision must be True, False, 'gpu', 'bf16' or 'fp16', got {setting!r}"
        )
    wrapper = cfg.get('optim_wrapper') or {}
    if not setting:
        return None
    if setting == 'gpu' and (device != 'cuda' or _is_amp_wrapper(wrapper)):
        return None
    names_fp16 = wrapper.get('dtype') in ('float16', torch.float16)
    wants_fp16 = setting == 'fp16' or (names_fp16 and setting != 'bf16')
    if device in ('cpu', 'mps'):  # for which mmengine scales no loss
        uses_fp16 = False
    else:  # all ranks agree, because the gradients of a scaled loss cannot be added to others
        uses_fp16 = wants_fp16 or not all(all_gather_object(_has_bf16(device)))
    name = 'fp16' if uses_fp16 else 'bf16'
    names_a_type = wants_fp16 or setting == 'bf16'
    if names_a_type and uses_fp16 != wants_fp16:
        log.warning(f'This device cannot use the precision that the config names, and uses {name}')
    log.info(f'Mixed precision, in {name}. --no-amp turns it off')
    return torch.float16 if uses_fp16 else torch.bfloat16


def wrapper_for(cfg: Config, wrapper: dict[str, Any], dtype: torch.dtype | None) -> dict[str, Any]:
    """Return the config of an optimizer's wrapper that scales the loss if `dtype` needs that."""
    is_plain = 'type' not in wrapper or type_name(wrapper) == 'OptimWrapper'
    can_change = 'optimizer' in wrapper and (is_plain or _is_amp_wrapper(wrapper))
    if dtype == torch.float16:
        if not can_change:
            raise UsageError(
                f'fp16 needs loss scaling, which cannot be added to the optim_wrapper of '
                f'{cfg.filename}. Give --no-amp'
            )
        return dict(wrapper, type='AmpOptimWrapper', dtype='float16')
    setting = cfg.get('mixed_precision')
    if _is_amp_wrapper(wrapper) and dtype is None and setting is not False:  # as it was published
        if get_device() != 'cpu':
            return wrapper
        advice = 'AmpOptimWrapper needs a GPU, so this run is in fp32. For bf16, give --amp'
        log.once(logging.WARNING, advice)
    elif setting is None:
        return wrapper
    return without_loss_scaling(wrapper) if can_change else wrapper


def _is_amp_wrapper(wrapper: dict[str, Any]) -> bool:
    return type_name(wrapper) == 'AmpOptimWrapper'


def _has_bf16(device: str) -> bool:
    """torch's `is_bf16_supported` also counts the GPUs that only emulate it."""
    return device == 'cuda' and torch.cuda.get_device_capability() >= (8, 0)
