"""Training and scoring a config, from start to end."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from mmengine import dist
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import RUNNERS

from ...errors import UsageError
from ..config import require_toolbox
from ..data.checks import check_config
from ..data.retarget import retarget
from .launch import process_group
from .resume import apply_resume
from .runner import SwinRunner


def train(
    cfg: Config,
    resume: str | None = None,
    data: Path | None = None,
    classes: Sequence[str] | None = None,
) -> Any:
    """Returns the finished Runner."""
    if 'train_dataloader' not in cfg:
        raise UsageError(f'the config {cfg.filename} has no train_dataloader')
    if get_device() == 'cpu' and 'AmpOptimWrapper' in str(cfg.optim_wrapper.get('type')):
        raise UsageError(
            "--amp, or optim_wrapper.type='AmpOptimWrapper', needs a GPU and finds none"
        )
    with process_group(cfg):
        apply_resume(cfg, resume)
        runner = _runner(cfg, ('train', 'val'), data, classes)
        runner.train()
    return runner


def test(
    cfg: Config,
    data: Path | None = None,
    classes: Sequence[str] | None = None,
    amend: Callable[[Config], None] | None = None,
) -> dict[str, float]:
    """`amend(cfg)` is called once the data is in place."""
    with process_group(cfg):
        return _runner(cfg, ('test',), data, classes, amend).test()


def _runner(
    cfg: Config,
    splits: Sequence[str],
    data: Path | None,
    classes: Sequence[str] | None,
    amend: Callable[[Config], None] | None = None,
) -> Any:
    if classes and data is None:
        raise UsageError('--classes needs --data')
    _check_checkpoints(cfg)
    require_toolbox(cfg)
    if data is not None:
        _retarget_once(cfg, data, classes)
    elif dist.is_main_process():
        for loader in filter(None, (cfg.get(f'{split}_dataloader') for split in splits)):
            check_config(loader.dataset, cfg.model)
    if amend:
        amend(cfg)
    return RUNNERS.build(cfg) if 'runner_type' in cfg else SwinRunner.from_cfg(cfg)


def _check_checkpoints(cfg: Config) -> None:
    location = cfg.get('load_from')
    if location and ':' not in location and not Path(location).expanduser().exists():
        raise UsageError(f'the checkpoint {location} does not exist')


def _retarget_once(cfg: Config, data: Path, classes: Sequence[str] | None) -> None:
    """Once on each machine, since they may not share the work directory."""
    if os.environ.get('LOCAL_RANK', '0') == '0':
        Path(cfg.work_dir).mkdir(parents=True, exist_ok=True)
        with FileLock(Path(cfg.work_dir, '.annotations.lock')):
            retarget(cfg, data, classes)
    changed = [{key: cfg[key] for key in cfg}]
    dist.barrier()
    dist.broadcast_object_list(changed)
    for key, value in changed[0].items():
        cfg[key] = value
