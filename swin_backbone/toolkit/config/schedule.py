"""`--lr`, `--auto-scale-lr` and `--epochs`: the learning rate and the length of a run."""

from __future__ import annotations

import math
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.dist import get_world_size
from mmengine.registry import DATASETS

from ... import log
from ...errors import UsageError
from ..terminal import silenced
from .load import scope_of

_SCHEDULER_LENGTHS = ('begin', 'end', 'T_max', 'step_size', 'total_steps', 'milestones', 'periods')
_LOOP_AND_HOOK_TIMES = ('val_begin', 'dynamic_intervals', 'switch_epoch', 'num_last_epochs')
_SHORTEST_RAMP, _MOST_ADDED_WARM_UP = 2, 50  # steps


def set_lr(cfg: Config, lr: float) -> None:
    """Set the learning rate. A scheduler's rates, such as its floor, change in proportion."""
    optimizer = cfg.get('optim_wrapper', {}).get('optimizer') or {}
    if optimizer.get('lr') is None:
        raise UsageError(f'--lr needs optim_wrapper.optimizer.lr in {cfg.filename}')
    factor = lr / optimizer['lr'] if optimizer['lr'] else 0.0
    optimizer['lr'] = lr
    for scheduler in filter(_schedules_lr, _schedulers(cfg)):
        for key in ('eta_min', 'eta_max'):
            if scheduler.get(key):
                scheduler[key] *= factor


def enable_auto_scale_lr(cfg: Config) -> None:
    """Have mmengine scale the learning rate to the batch of all ranks together."""
    if 'base_batch_size' not in (cfg.get('auto_scale_lr') or {}):
        raise UsageError(f'--auto-scale-lr needs auto_scale_lr.base_batch_size in {cfg.filename}')
    cfg.auto_scale_lr.enable = True


def set_epochs(cfg: Config, epochs: int) -> None:
    """Stretch the schedule to `epochs`. Warm-up keeps its length, up to a tenth of the run."""
    loop, steps = cfg.get('train_cfg') or {}, epochs * steps_per_epoch(cfg)
    if not (loop.get('max_epochs') or loop.get('max_iters')):
        raise UsageError(f'--epochs needs train_cfg.max_epochs or max_iters in {cfg.filename}')
    by_epoch = 'max_epochs' in loop
    key, length = ('max_epochs', epochs) if by_epoch else ('max_iters', steps)
    factor = length / loop[key]
    loop[key] = length

    _stretch_schedulers(cfg, factor, epochs, steps)
    for part in (loop, *(cfg.get('custom_hooks') or ())):
        for name in part.keys() & _LOOP_AND_HOOK_TIMES:
            part[name] = _stretched(part[name], factor)

    intervals = [(loop, 'val_interval')]
    checkpoint_hook = cfg.get('default_hooks', {}).get('checkpoint') or {}
    if checkpoint_hook.get('by_epoch', True) == by_epoch:
        intervals.append((checkpoint_hook, 'interval'))
    one_epoch = length // epochs
    for part, name in intervals:
        if factor < 1 and part.get(name, 0) > one_epoch:
            part[name] = max(_stretched(part[name], factor), one_epoch)


def add_warm_up(cfg: Config) -> None:
    """Warm up for a third of the run, up to 50 steps, unless the config does so for longer.

    A new optimizer's first steps at the full rate undo much of what trained weights have learned.
    """
    loop, schedulers = cfg.get('train_cfg') or {}, _schedulers(cfg)
    has_one_optimizer = 'optimizer' in cfg.get('optim_wrapper', {})
    if not has_one_optimizer or any('OneCycle' in str(one.get('type')) for one in schedulers):
        return  # such a cycle rises by itself
    steps = loop.get('max_iters') or loop.get('max_epochs', 0) * steps_per_epoch(cfg)
    end = max(min(steps // 3, _MOST_ADDED_WARM_UP), _SHORTEST_RAMP)
    warm_up = _warm_up(cfg)
    if warm_up is None:
        ramp = ConfigDict(type='LinearLR', start_factor=0.02, by_epoch=False, end=end)
        cfg.param_scheduler = [ramp, *schedulers]
    elif not warm_up.get('by_epoch', True):
        warm_up['end'] = max(warm_up['end'], end)


def shorten_long_warm_up(cfg: Config) -> None:
    """Cut a warm-up that takes more than half of the run, as on little data, to a tenth."""
    too_long = _describe_long_warm_up(cfg)
    if too_long is None:
        return
    loop, epoch = cfg.train_cfg, steps_per_epoch(cfg)
    steps = loop.get('max_iters') or loop.max_epochs * epoch
    _stretch_schedulers(cfg, 1, steps // epoch, steps)
    log.info(f'{too_long}, so it is cut to a tenth of the run')


def warn_of_long_warm_up(cfg: Config) -> None:
    """Warn if warm-up takes more than half of the run."""
    too_long = _describe_long_warm_up(cfg)
    if too_long:
        log.warning(
            f'{too_long}, so the learning rate is low for most of it. '
            'Give --epochs to fit the schedule to this data'
        )


def _describe_long_warm_up(cfg: Config) -> str | None:
    warm_up, loop = _warm_up(cfg), cfg.get('train_cfg') or {}
    length = loop.get('max_epochs') or loop.get('max_iters')
    if not (warm_up and length):
        return None
    end, unit = warm_up['end'], 'steps'
    warm_up_by_epoch, run_by_epoch = warm_up.get('by_epoch', True), 'max_epochs' in loop
    if warm_up_by_epoch and run_by_epoch:
        unit = 'epochs'
    elif warm_up_by_epoch:
        end *= steps_per_epoch(cfg)
    elif run_by_epoch:
        length *= steps_per_epoch(cfg)
    if end > length / 2 and (unit == 'epochs' or end > _SHORTEST_RAMP):
        return f'Warm-up takes {end} {unit} and the whole run {length}'
    return None


def steps_per_epoch(cfg: Config) -> int:
    """Return the steps in one pass. Only the built data set knows what its filters leave."""
    loader = cfg.train_dataloader
    with scope_of(cfg), silenced():
        images = len(DATASETS.build(loader.dataset))
    return math.ceil(images / (loader.get('batch_size', 1) * get_world_size()))


def _stretch_schedulers(cfg: Config, factor: float, epochs: int, steps: int) -> None:
    """Stretch each scheduler. One that starts where warm-up ends still does so afterwards."""
    warm_up_ends = {}  # (by_epoch, where it ended) -> where it ends now
    warm_up = _warm_up(cfg)
    if warm_up:
        by_epoch = warm_up.get('by_epoch', True)
        a_tenth = (epochs if by_epoch else steps) // 10
        warm_up_ends[by_epoch, warm_up['end']] = min(warm_up['end'], a_tenth)
    schedulers = _schedulers(cfg)
    for scheduler in schedulers:
        for name in scheduler.keys() & _SCHEDULER_LENGTHS:
            time = scheduler.get('by_epoch', True), scheduler[name]
            if name in ('begin', 'end') and time in warm_up_ends:
                scheduler[name] = warm_up_ends[time]
            else:
                scheduler[name] = _stretched(scheduler[name], factor)
    if any(map(_is_too_short, schedulers)):
        cfg.param_scheduler = [one for one in schedulers if not _is_too_short(one)]


def _stretched(time: Any, factor: float) -> Any:
    """Return a time, or each of several, multiplied by `factor`. Only 0 and None stay below 1."""
    if isinstance(time, (list, tuple)):
        return type(time)(_stretched(one, factor) for one in time)
    return max(round(time * factor), 1) if time else time


def _schedulers(cfg: Config) -> list[ConfigDict]:
    given = cfg.get('param_scheduler') or []
    return [given] if isinstance(given, dict) else list(given)


def _schedules_lr(scheduler: ConfigDict) -> bool:
    is_of_momentum = 'Momentum' in str(scheduler.get('type'))
    return not is_of_momentum and scheduler.get('param_name', 'lr') == 'lr'


def _warm_up(cfg: Config) -> ConfigDict | None:
    for scheduler in _schedulers(cfg):
        kind = str(scheduler.get('type'))
        first, last = scheduler.get('start_factor', 1 / 3), scheduler.get('end_factor', 1)
        rises = 'Warmup' in kind or ('LinearLR' in kind and first < last)
        if rises and 'end' in scheduler and not scheduler.get('begin'):
            return scheduler
    return None


def _is_too_short(scheduler: ConfigDict) -> bool:
    """Whether no steps are left for it. A ramp of one step would never raise the rate again."""
    least = _SHORTEST_RAMP if 'Linear' in str(scheduler.get('type')) else 1
    return 'end' in scheduler and scheduler['end'] - scheduler.get('begin', 0) < least
