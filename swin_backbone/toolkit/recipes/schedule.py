"""`--epochs` and `--lr` for any config, and the warning about a warm-up that is too long."""

from __future__ import annotations

import contextlib
import io
import math
from typing import Any

from mmengine.config import Config
from mmengine.dist import get_world_size
from mmengine.registry import DATASETS, DefaultScope

from ... import log
from ...errors import UsageError

_LENGTHS = ('begin', 'end', 'T_max', 'step_size', 'total_steps', 'milestones', 'periods')
_MOMENTS = ('val_begin', 'dynamic_intervals', 'switch_epoch', 'num_last_epochs')


def set_lr(cfg: Config, lr: float) -> None:
    """Rates that a scheduler states outright, such as its floor, change in proportion."""
    optimizer = cfg.get('optim_wrapper', {}).get('optimizer') or {}
    if not optimizer.get('lr'):
        raise UsageError(f'--lr needs optim_wrapper.optimizer.lr in {cfg.filename}')
    factor, optimizer['lr'] = lr / optimizer['lr'], lr
    for scheduler in _schedulers(cfg):
        for key in ('eta_min', 'eta_max'):
            if scheduler.get(key) and _is_of_lr(scheduler):
                scheduler[key] *= factor


def set_epochs(cfg: Config, epochs: int) -> None:
    """Stretch the schedule to `epochs`. Warm-up keeps its length, up to a tenth of the run."""
    loop, per_epoch = cfg.get('train_cfg') or {}, steps_per_epoch(cfg)
    if not (loop.get('max_epochs') or loop.get('max_iters')):
        raise UsageError(f'--epochs needs train_cfg.max_epochs or max_iters in {cfg.filename}')
    key = 'max_epochs' if 'max_epochs' in loop else 'max_iters'
    length = epochs if key == 'max_epochs' else epochs * per_epoch
    factor, loop[key] = length / loop[key], length

    def stretched(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(map(stretched, value))
        return value and max(round(value * factor), 1)

    joints = {}  # (by_epoch, where the warm-up ended) -> where it ends now
    if warm_up := _warm_up(cfg):
        by_epoch = warm_up.get('by_epoch', True)
        most = (epochs if by_epoch else epochs * per_epoch) // 10
        joints[by_epoch, warm_up['end']] = min(warm_up['end'], most)
    for scheduler in _schedulers(cfg):
        for name in scheduler.keys() & _LENGTHS:
            value = scheduler[name]
            joint = (scheduler.get('by_epoch', True), value) if name in ('begin', 'end') else None
            scheduler[name] = joints[joint] if joint in joints else stretched(value)
    kept = [scheduler for scheduler in _schedulers(cfg) if not _has_collapsed(scheduler)]
    if len(kept) < len(_schedulers(cfg)):
        cfg.param_scheduler = kept

    for part in (loop, *(cfg.get('custom_hooks') or ())):
        for name in part.keys() & _MOMENTS:
            part[name] = stretched(part[name])
    intervals = [(loop, 'val_interval')]
    saving = cfg.get('default_hooks', {}).get('checkpoint') or {}
    if saving.get('by_epoch', True) == (key == 'max_epochs'):
        intervals.append((saving, 'interval'))
    for part, name in intervals:
        if factor < 1 and part.get(name, 0) > length // epochs:  # not more often than each epoch
            part[name] = max(stretched(part[name]), length // epochs)


def warn_of_long_warm_up(cfg: Config) -> None:
    warm_up, loop = _warm_up(cfg), cfg.get('train_cfg') or {}
    length = loop.get('max_epochs') or loop.get('max_iters')
    if not (warm_up and length):
        return
    end, unit = warm_up['end'], 'epochs' if 'max_epochs' in loop else 'steps'
    if warm_up.get('by_epoch', True) != ('max_epochs' in loop):
        per_epoch = steps_per_epoch(cfg)
        end, length = (end, length * per_epoch) if unit == 'epochs' else (end * per_epoch, length)
        unit = 'steps'
    if end > length / 2:
        log.warning(
            f'Warm-up takes {end} {unit} and the whole run {length}, so the learning rate is low '
            'for most of it. Give --epochs to fit the schedule to this data'
        )


def warm_up_end(cfg: Config) -> int:
    return (_warm_up(cfg) or {}).get('end', 0)


def steps_per_epoch(cfg: Config) -> int:
    """Builds the data set, since only its filters and wrappers know how long it is."""
    loader = cfg.train_dataloader
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')):
        with contextlib.redirect_stdout(io.StringIO()):  # pycocotools reports its progress
            images = len(DATASETS.build(loader.dataset))
    return math.ceil(images / (loader.get('batch_size', 1) * get_world_size()))


def _schedulers(cfg: Config) -> list[Any]:
    given = cfg.get('param_scheduler') or []
    return [given] if isinstance(given, dict) else list(given)


def _is_of_lr(scheduler: Any) -> bool:
    return (
        'Momentum' not in str(scheduler.get('type')) and scheduler.get('param_name', 'lr') == 'lr'
    )


def _warm_up(cfg: Config) -> Any:
    for scheduler in _schedulers(cfg):
        kind = str(scheduler.get('type'))
        rises = 'Warmup' in kind or (
            'LinearLR' in kind
            and scheduler.get('start_factor', 1 / 3) < scheduler.get('end_factor', 1)
        )
        if rises and 'end' in scheduler and not scheduler.get('begin'):
            return scheduler
    return None


def _has_collapsed(scheduler: Any) -> bool:
    """A linear ramp of one step would lower the rate and never raise it again."""
    least = 2 if 'Linear' in str(scheduler.get('type')) else 1
    return 'end' in scheduler and scheduler['end'] - scheduler.get('begin', 0) < least
