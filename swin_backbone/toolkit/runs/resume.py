"""Which checkpoint a run continues from, and continuing without loading the batches it has seen."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice, repeat
from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.config import Config
from mmengine.logging import print_log
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop
from torch.utils.data import DataLoader

from ... import checkpoint
from ...errors import CheckpointError


def apply_resume(cfg: Config, request: str | None) -> None:
    """`request` is `--resume`'s value: 'auto', a file, or None. All ranks call this."""
    if request is None and cfg.get('resume'):
        request = cfg.get('load_from') or 'auto'
    restarts = dist.all_gather_object(int(os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)))
    chosen = [
        _choose(Path(cfg.work_dir), request, any(restarts)) if dist.is_main_process() else None
    ]
    dist.broadcast_object_list(chosen)

    cfg.resume = chosen[0] is not None
    if chosen[0] is None:
        if request:
            start = cfg.get('load_from') or 'the beginning'
            print_log(f'Nothing to resume in {cfg.work_dir}: starting from {start}', 'current')
        return
    cfg.load_from = chosen[0]
    content = checkpoint.load(cfg.load_from)
    if not (isinstance(content, dict) and {'meta', 'message_hub', 'optimizer'} <= content.keys()):
        raise CheckpointError(
            f'{cfg.load_from} has no optimizer state, so it cannot be resumed. '
            'To start from its weights, give it as load_from'
        )
    # The Runner restores the seed too, but only after the sampler has been made with a new one.
    cfg.merge_from_dict({'randomness.seed': content['meta'].get('seed')})


def _choose(work_dir: Path, request: str | None, is_restart: bool) -> str | None:
    started = work_dir / '.started'  # tells this job's checkpoints from those of an earlier one
    if not is_restart:
        work_dir.mkdir(parents=True, exist_ok=True)
        started.touch()
    elif (latest := _latest(work_dir)) and started.exists():
        if '://' in latest or os.path.getmtime(latest) >= started.stat().st_mtime:
            return latest
    return _latest(work_dir) if request == 'auto' else request


def _latest(work_dir: Path) -> str | None:
    """What `last_checkpoint` names; or, where a kill or a move has spoilt that, the newest file."""
    pointer = work_dir / 'last_checkpoint'
    named = pointer.read_text().strip() if pointer.exists() else ''
    for candidate in (work_dir / Path(named).name, Path(named)):
        if candidate.is_file():
            return str(candidate)
    if '://' in named:
        return named
    saved = [f for f in work_dir.glob('*.pth') if re.fullmatch(r'(iter|epoch)_\d+', f.stem)]
    if pointer.exists() and not saved:
        raise CheckpointError(f'{pointer} names {named!r}, which does not exist')
    return str(max(saved, key=os.path.getmtime)) if saved else None


class ResumedIterLoop(IterBasedTrainLoop):
    def __init__(self, runner: Any, dataloader: Any, **options: Any) -> None:
        if isinstance(dataloader, dict):
            differ = runner._randomness_cfg.get('diff_rank_seed', False)
            dataloader = runner.build_dataloader(dataloader, runner.seed, differ)
        # The base class starts iterating, at which workers would load the first batches.
        workers, dataloader.num_workers = dataloader.num_workers, 0
        super().__init__(runner, dataloader, **options)
        dataloader.num_workers = workers

    def run(self) -> Any:
        unseen = _load(self.dataloader, islice(self._index_batches(), self._iter, None))
        self.dataloader_iterator = chain(repeat(None, self._iter), unseen)  # it discards those
        return super().run()

    def _index_batches(self) -> Iterator[list[int]]:
        batches = self.dataloader.batch_sampler
        for epoch in count():
            if hasattr(sampler := getattr(batches, 'sampler', batches), 'set_epoch'):
                sampler.set_epoch(epoch)
            yield from batches


class ResumedEpochLoop(EpochBasedTrainLoop):
    """mmengine starts an epoch again if its checkpoint was written part of the way through."""

    def run(self) -> Any:
        self._seen = self._iter - self._epoch * len(self.dataloader)
        return super().run()

    def run_epoch(self) -> None:
        seen, self._seen = self._seen, 0
        by_epoch = all(getattr(hook, 'by_epoch', True) for hook in self.runner.checkpoint_hooks)
        if by_epoch or not 0 < seen <= len(self.dataloader):
            return super().run_epoch()
        self.runner.call_hook('before_train_epoch')
        self.runner.model.train()
        unseen = _load(self.dataloader, islice(self.dataloader.batch_sampler, seen, None))
        for index, batch in enumerate(unseen, seen):
            self.run_iter(index, batch)
        self.runner.call_hook('after_train_epoch')
        self._epoch += 1


def _load(like: DataLoader, index_batches: Iterable[list[int]]) -> Iterator[Any]:
    names = ('num_workers', 'collate_fn', 'pin_memory', 'worker_init_fn', 'prefetch_factor')
    options = {name: getattr(like, name) for name in names}
    yield from DataLoader(like.dataset, batch_sampler=index_batches, **options)
