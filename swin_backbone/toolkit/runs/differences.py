"""How a run that is to be resumed differs from the one that wrote the checkpoint."""

from __future__ import annotations

from typing import Any

from mmengine.config import Config
from mmengine.device import get_device

from ... import log
from ...errors import UsageError
from ..config.lookup import leaf_datasets
from ..config.overrides import settings_in
from ..config.paths import move_paths
from ..config.text import from_text, to_text
from ..config.weights import classes_of

# The checkpoint's state would override these, or would not fit them.
_FIXED = ('optim_wrapper.optimizer', 'optim_wrapper.paramwise_cfg', 'optim_wrapper.constructor')
_FIXED_ENDINGS = ('.num_classes', 'auto_scale_lr.enable', 'randomness.seed')
_SCHEDULE = ('param_scheduler', 'train_cfg.max_iters', 'train_cfg.max_epochs')
_OF_THE_START = ('work_dir', 'load_from', 'resume', 'launcher', 'custom_imports', 'image_sizes')
_OF_SPEED = ('optimizer.fused', 'optimizer.foreach', 'cudnn_benchmark', 'pin_memory', 'accelerate')
_MOST_LINES = 12


def compare(cfg: Config, fingerprint: dict[str, str], meta: dict[str, Any], file: str) -> bool:
    """Refuses what cannot change, and warns of the rest. Returns whether the schedule changed."""
    changes = _changes(cfg, meta)
    fixed = [
        line
        for key, line in changes.items()
        if key.startswith(_FIXED) or key.endswith(_FIXED_ENDINGS)
    ]
    stated = leaf_datasets(cfg.train_dataloader.dataset)[0].get('metainfo') or {}
    then, now = (classes_of(dict(meta=source)) for source in (meta, stated))
    if then and now and then != now:
        fixed.insert(0, f'the classes were {then!s:.200}, and are now {now!s:.200}')
    for split, digest in (meta.get('data_fingerprint') or {}).items():
        if split != 'test' and fingerprint and fingerprint.get(split) != digest:
            fixed.append(f'the data of the {split} split has other images or labels')
    for key, unit in (('max_iters', 'iter'), ('max_epochs', 'epoch')):
        if cfg.train_cfg.get(key, float('inf')) < meta.get(unit, 0):
            fixed.append(f'train_cfg.{key} is {cfg.train_cfg[key]}, and {meta[unit]} are done')
    if fixed:
        raise UsageError(
            f'{file} cannot be resumed. This run differs from the saved one:{_listed(fixed)}\n'
            "To go on as before, give the run's directory in place of the config, with --resume "
            'alone. To start anew from its weights, give the file as --weights, without --resume'
        )
    if changes:
        log.warning(f'This run differs from the saved one:{_listed([*changes.values()])}')
    return any(key.startswith(_SCHEDULE) for key in changes)


def _changes(cfg: Config, meta: dict[str, Any]) -> dict[str, str]:
    """Return the dotted key of each setting that differs, with a line that says how."""
    if not (saved := from_text(meta.get('cfg') or '')):
        log.warning('The checkpoint holds no config, so the settings cannot be compared')
        return {}
    saved_cfg = Config(saved)
    if saved.get('work_dir'):  # the run may have moved, with its annotations
        move_paths(saved_cfg, saved['work_dir'], cfg.work_dir)
    # As text, so that a tuple equals a list, and a class its name.
    then, now = (
        {key: _shown(value) for key, value in settings_in(source)} for source in (saved_cfg, cfg)
    )
    if now.get('randomness.seed', 'None') in ('None', str(meta.get('seed'))):
        then.pop('randomness.seed', None), now.pop('randomness.seed', None)
    for settings in (then, now):
        settings.setdefault('auto_scale_lr.enable', 'False')
        if settings.get('mixed_precision') == "'gpu'" and get_device() != 'cuda':
            del settings['mixed_precision']  # which has no effect here
    return {
        key: f'{key} was {then.get(key, "not set"):.80}, and is now {now.get(key, "not set"):.80}'
        for key in sorted({*then, *now}, key=lambda key: (not key.startswith('train_cfg'), key))
        if then.get(key, 'None') != now.get(key, 'None')
        and not (key.startswith(_OF_THE_START) or '.init_cfg' in key)
        and not key.endswith(('.pretrained', *_OF_SPEED))
    }


def _shown(value: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return list(map(plain, value))
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return repr(plain((from_text(to_text(dict(value=value))) or {})['value']))


def _listed(lines: list[str]) -> str:
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f'and {len(lines) - _MOST_LINES} more']
    return ''.join(f'\n  {line}' for line in lines)
