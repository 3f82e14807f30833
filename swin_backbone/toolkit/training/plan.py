"""The plan that the first rank makes, and gives to the others."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from pathlib import Path

from mmengine.config import Config

from ... import log
from ...errors import CheckpointError
from ..config.lookup import swin_config
from ..data.annotations import AnnotationFiles
from ..runs.differences import check_resumable
from ..runs.record import DataStamp
from ..runs.resume import Resumption
from .samples import ImagesByClass


@dataclass(frozen=True)
class Plan:
    """All that a rank needs in order to train."""

    cfg: Config  # as the run saves it
    annotations: Path | None  # the run's folder of the labels of `--data`
    stamp: DataStamp  # for each checkpoint
    resumed: str | None = None  # the checkpoint
    seed: int | None = None  # of the resumed run
    has_new_schedule: bool = False
    images_by_class: ImagesByClass = field(default_factory=dict)  # for the picture of samples

    def runner_config(self) -> Config:
        """Return a copy of the config that resumes from the checkpoint, if there is one."""
        cfg = copy.deepcopy(self.cfg)
        cfg.resume = self.resumed is not None
        if self.resumed:
            cfg.load_from = self.resumed
            # The Runner restores the seed too, but only after it has made the sampler.
            cfg.merge_from_dict({'randomness.seed': self.seed})
            for key in ('init_cfg', 'pretrained'):  # the first weights may be gone by now
                (swin_config(cfg) or {}).pop(key, None)
        return cfg


def make_plan(
    cfg: Config, folder: Path | None, written: AnnotationFiles | None, resumed: Resumption | None
) -> Plan:
    """Return the plan for a finished config, or refuse a start or a resume that cannot work.

    Args:
        folder: The run's own annotations.
        written: Those that this command has written for `--data`.
    """
    fingerprint = written.fingerprint if written else {}
    if resumed is None:
        _check_first_weights(cfg)
        return Plan(cfg, folder, DataStamp(fingerprint, fits_bands=True))
    saved = resumed.record
    has_new_schedule = check_resumable(cfg, fingerprint, saved, resumed.file)
    stamp = DataStamp(fingerprint or saved.stamp.fingerprint, saved.stamp.fits_bands)
    return Plan(cfg, folder, stamp, resumed.file, saved.seed, has_new_schedule)


def _check_first_weights(cfg: Config) -> None:
    load_from, swin = cfg.get('load_from'), swin_config(cfg)
    if load_from:
        if ':' not in load_from and not Path(load_from).expanduser().exists():
            raise CheckpointError(f'the checkpoint {load_from} does not exist')
    elif swin and not any(
        one.get('init_cfg') or one.get('pretrained') for one in (cfg.model, swin)
    ):
        log.info('Starting from random weights')
