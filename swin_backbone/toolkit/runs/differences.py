"""Comparing a run that is to be resumed with the one that wrote the checkpoint."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device

from ... import log
from ...errors import UsageError
from ..config.lookup import classes_in, first_dataset
from ..config.overrides import settings_in
from ..config.paths import move_paths
from ..config.text import from_text, to_text
from .record import CheckpointRecord

# The checkpoint's state would override these, or would not fit them.
_FIXED = ('optim_wrapper.optimizer', 'optim_wrapper.paramwise_cfg', 'optim_wrapper.constructor')
_FIXED_ENDINGS = ('.num_classes', 'auto_scale_lr.enable', 'randomness.seed')
_SCHEDULE = ('param_scheduler', 'train_cfg.max_iters', 'train_cfg.max_epochs')
# These change only how a run starts, or how fast it is.
_HARMLESS = ('work_dir', 'load_from', 'resume', 'launcher', 'custom_imports', 'image_sizes')
_HARMLESS_ENDINGS = (
    *('.pretrained', 'optimizer.fused', 'optimizer.foreach'),
    *('cudnn_benchmark', 'pin_memory', 'accelerate'),
)
_MOST_LINES = 12


def check_resumable(
    cfg: Config, fingerprint: Mapping[str, str], saved: CheckpointRecord, file: str
) -> bool:
    """Refuse what cannot change, and warn of what has. Returns whether the schedule has changed."""
    changes = _changed_settings(cfg, saved)
    conflicts = []
    classes = classes_in(first_dataset(cfg, 'train').get('metainfo'))
    if saved.classes and classes and saved.classes != classes:
        conflicts.append(f'the classes were {saved.classes!s:.200}, and are now {classes!s:.200}')
    for key, line in changes.items():
        if key.startswith(_FIXED) or key.endswith(_FIXED_ENDINGS):
            conflicts.append(line)
    for split, digest in saved.stamp.fingerprint.items():
        if split != 'test' and fingerprint and fingerprint.get(split) != digest:
            conflicts.append(f'the data of the {split} split has other images or labels')
    for key, done in (('max_iters', saved.step), ('max_epochs', saved.epoch)):
        if cfg.train_cfg.get(key, math.inf) < done:
            conflicts.append(f'train_cfg.{key} is {cfg.train_cfg[key]}, and {done} are done')
    if conflicts:
        raise UsageError(
            f'{file} cannot be resumed. This run differs from the saved one:{_listed(conflicts)}\n'
            "To resume as before, give the run's directory in place of the config, with --resume "
            'alone. To start anew from its weights, give the file as --weights, without --resume'
        )
    if changes:
        log.warning(f'This run differs from the saved one:{_listed([*changes.values()])}')
    return any(key.startswith(_SCHEDULE) for key in changes)


def _changed_settings(cfg: Config, saved: CheckpointRecord) -> dict[str, str]:
    """Return the dotted key of each setting that differs, with a line that says how."""
    if not saved.settings:
        log.warning('The checkpoint holds no config, so the settings cannot be compared')
        return {}
    saved_cfg = Config(saved.settings)
    if saved_cfg.get('work_dir'):  # the run may have moved, with its annotations
        move_paths(saved_cfg, saved_cfg.work_dir, cfg.work_dir)
    before, now = _as_texts(saved_cfg), _as_texts(cfg)
    keys = {*before, *now}
    if now.get('randomness.seed', 'None') in ('None', str(saved.seed)):  # it gets the saved seed
        keys.discard('randomness.seed')

    changes = {}
    for key in sorted(keys, key=lambda key: (not key.startswith('train_cfg'), key)):
        is_harmless = key.startswith(_HARMLESS) or key.endswith(_HARMLESS_ENDINGS)
        if is_harmless or '.init_cfg' in key or before.get(key, 'None') == now.get(key, 'None'):
            continue
        old, new = before.get(key, 'not set'), now.get(key, 'not set')
        changes[key] = f'{key} was {old:.80}, and is now {new:.80}'
    return changes


def _as_texts(cfg: Config) -> dict[str, str]:
    """Return each setting as text, in which a tuple equals a list, and a class its name."""
    texts = {}
    for key, value in settings_in(cfg):
        as_saved = (from_text(to_text(dict(value=value))) or {})['value']
        texts[key] = repr(_normalised(as_saved))
    texts.setdefault('auto_scale_lr.enable', 'False')
    if texts.get('mixed_precision') == "'gpu'" and get_device() != 'cuda':
        del texts['mixed_precision']  # which has no effect here
    return texts


def _normalised(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(_normalised, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _listed(lines: list[str]) -> str:
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f'and {len(lines) - _MOST_LINES} more']
    return ''.join(f'\n  {line}' for line in lines)
