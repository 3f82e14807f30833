"""Training loops that resume from a checkpoint without loading the batches that it has seen."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import count, islice, repeat
from pathlib import Path
from typing import Any

from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, Runner
from torch.utils.data import DataLoader

from ...openmmlab.internals import count_epoch
from ..runs.directory import STOPPED
from ..terminal import log_only


class ResumedIterLoop(IterBasedTrainLoop):
    """Skips the indices of the batches seen, where mmengine would load and discard them."""

    def __init__(self, runner: Runner, dataloader: Any, **options: Any) -> None:
        if isinstance(dataloader, dict):
            diff_rank_seed = runner.cfg.randomness.get('diff_rank_seed', False)
            dataloader = runner.build_dataloader(dataloader, runner.seed, diff_rank_seed)
        # The base class starts iterating, at which workers would load the first batches.
        workers, dataloader.num_workers = dataloader.num_workers, 0
        super().__init__(runner, dataloader, **options)
        dataloader.num_workers = workers

    def run(self) -> Any:
        def batches(seen: int) -> Iterator[Any]:
            yield from repeat(None, seen)  # which the base class discards, with a warning
            skipping.close()
            yield from _load(self.dataloader, islice(self._index_batches(), seen, None))

        self.dataloader_iterator = batches(self.iter)
        with ExitStack() as skipping:
            skipping.enter_context(log_only(prints=False))
            return super().run()

    def _index_batches(self) -> Iterator[list[int]]:
        batches = self.dataloader.batch_sampler
        sampler = getattr(batches, 'sampler', batches)
        for epoch in count():
            if hasattr(sampler, 'set_epoch'):
                sampler.set_epoch(epoch)
            yield from batches


class ResumedEpochLoop(EpochBasedTrainLoop):
    """Resumes within an epoch, where mmengine would start it again."""

    def run(self) -> Any:
        self._seen = self.iter - self.epoch * len(self.dataloader)
        return super().run()

    def run_epoch(self) -> None:
        seen, self._seen = self._seen, 0
        by_epoch = all(getattr(hook, 'by_epoch', True) for hook in self.runner.checkpoint_hooks)
        was_stopped = Path(self.runner.cfg.load_from).name == STOPPED
        may_be_mid_epoch = was_stopped or not by_epoch
        if not (may_be_mid_epoch and 0 < seen <= len(self.dataloader)):
            return super().run_epoch()
        self.runner.call_hook('before_train_epoch')
        self.runner.model.train()
        unseen = _load(self.dataloader, islice(self.dataloader.batch_sampler, seen, None))
        for index, batch in enumerate(unseen, seen):
            self.run_iter(index, batch)
        self.runner.call_hook('after_train_epoch')
        count_epoch(self)


def _load(like: DataLoader, index_batches: Iterable[list[int]]) -> Iterator[Any]:
    """Yield the batches of these indices, loaded as the loader `like` would load them."""
    names = ('num_workers', 'collate_fn', 'pin_memory', 'worker_init_fn', 'prefetch_factor')
    options = {name: getattr(like, name) for name in names}
    yield from DataLoader(like.dataset, batch_sampler=index_batches, **options)
