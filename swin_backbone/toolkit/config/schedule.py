"""The length of a run and its learning rate, in any config."""

from __future__ import annotations

import contextlib
import io
import math
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.dist import get_world_size
from mmengine.registry import DATASETS

from ... import log
from ...errors import UsageError
from .load import scope_of

_LENGTHS = ('begin', 'end', 'T_max', 'step_size', 'total_steps', 'milestones', 'periods')
_MOMENTS = ('val_begin', 'dynamic_intervals', 'switch_epoch', 'num_last_epochs')


def set_lr(cfg: Config, lr: float) -> None:
    """Set the learning rate. Rates that a scheduler states, such as its floor, follow."""
    optimizer = cfg.get('optim_wrapper', {}).get('optimizer') or {}
    if optimizer.get('lr') is None:
        raise UsageError(f'--lr needs optim_wrapper.optimizer.lr in {cfg.filename}')
    factor, optimizer['lr'] = lr / (optimizer['lr'] or math.inf), lr
    for scheduler in _schedulers(cfg):
        for key in ('eta_min', 'eta_max'):
            if scheduler.get(key) and _is_of_lr(scheduler):
                scheduler[key] *= factor


def set_steps(cfg: Config, steps: int, validations: int) -> None:
    """Set the length of a recipe, whose schedule is a warm-up and then a cosine to the end."""
    cfg.train_cfg.update(max_iters=steps, val_interval=math.ceil(steps / validations))
    warm_up = min(steps // 15, 500)
    cfg.param_scheduler[0].update(dict(end=warm_up) if warm_up > 1 else dict(start_factor=1.0))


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
    """Warn if warm-up takes more than half of the run."""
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


def steps_per_epoch(cfg: Config) -> int:
    """Return the steps in one pass. Only the built data set knows what its filters leave."""
    loader = cfg.train_dataloader
    with scope_of(cfg), contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints
        images = len(DATASETS.build(loader.dataset))
    return math.ceil(images / (loader.get('batch_size', 1) * get_world_size()))


def _schedulers(cfg: Config) -> list[ConfigDict]:
    given = cfg.get('param_scheduler') or []
    return [given] if isinstance(given, dict) else list(given)


def _is_of_lr(scheduler: ConfigDict) -> bool:
    return (
        'Momentum' not in str(scheduler.get('type')) and scheduler.get('param_name', 'lr') == 'lr'
    )


def _warm_up(cfg: Config) -> ConfigDict | None:
    for scheduler in _schedulers(cfg):
        kind = str(scheduler.get('type'))
        rises = 'Warmup' in kind or (
            'LinearLR' in kind
            and scheduler.get('start_factor', 1 / 3) < scheduler.get('end_factor', 1)
        )
        if rises and 'end' in scheduler and not scheduler.get('begin'):
            return scheduler
    return None


def _has_collapsed(scheduler: ConfigDict) -> bool:
    """True if no steps are left for it. A ramp of one step would never raise the rate again."""
    least = 2 if 'Linear' in str(scheduler.get('type')) else 1
    return 'end' in scheduler and scheduler['end'] - scheduler.get('begin', 0) < least
