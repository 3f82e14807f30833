"""The flags that amend any config: `--weights`, `--size`, `--batch`, `--epochs` and `--lr`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from mmengine.config import Config

from ... import log
from ...errors import UsageError
from .schedule import set_epochs, set_lr, warn_of_long_warm_up
from .size import set_size
from .weights import Weights, set_weights

# What the job calls with the config, once it points at its data.
Amendment = Callable[[Config], None]

_SETTINGS = dict(
    weights=('load_from', 'model.backbone.init_cfg', 'model.backbone.init_cfg.checkpoint'),
    batch=('train_dataloader.batch_size',),
    epochs=('train_cfg.max_epochs', 'train_cfg.max_iters'),
    lr=('optim_wrapper.optimizer.lr',),
)


@dataclass(frozen=True)
class Flags:
    weights: str | None = None
    size: int | None = None
    batch: int | None = None
    epochs: int | None = None
    lr: float | None = None

    def refuse_repeats(self, options: Collection[str]) -> None:
        """`options` are the keys of `--cfg-options`."""
        for flag, keys in _SETTINGS.items():
            for key in keys if getattr(self, flag) else ():
                if key in options:
                    raise UsageError(f'give --{flag} or --cfg-options {key}, not both')

    def apply(self, cfg: Config) -> Amendment:
        """The schedule depends on the data's length, so it is left to the amendment."""
        if not cfg.get('train_dataloader'):
            raise UsageError(f'the config {cfg.filename} has no train_dataloader')
        start = self.weights and set_weights(cfg, Weights.read(self.weights))
        if self.size:
            set_size(cfg, self.size)
        if self.batch:
            cfg.train_dataloader.batch_size = self.batch
        if self.lr:
            set_lr(cfg, self.lr)

        def fit_schedule(cfg: Config) -> None:
            if start:
                log.info(f'Starting from {start}')
            if self.epochs:
                set_epochs(cfg, self.epochs)
            warn_of_long_warm_up(cfg)

        return fit_schedule
