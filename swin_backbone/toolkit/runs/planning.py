"""What the first rank settles before a job starts: the data, the final config, and any resume."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

from ...errors import UsageError
from ...openmmlab.loaders import load
from ..config_tree import is_segmenter, leaf_datasets
from ..data.prepare import prepare
from .claim import Claim
from .differences import compare
from .overrides import warn_of_unread_overrides
from .resume import Resumption, read_meta
from .weights import classes_of, reads_classes_as_text

Amend = Callable[[Config], None]


class Plan(NamedTuple):
    cfg: Config
    annotations: Path | None  # the folder of what `--data` prepared
    meta: dict[str, Any]  # for each checkpoint to keep
    resumption: Resumption | None = None


def plan_run(
    cfg: Config,
    claim: Claim,
    resumed: str | None,
    data: Any,
    classes: Sequence[str] | None,
    amend: Amend | None,
) -> Plan:
    """Makes `cfg` the config that the run saves."""
    meta = read_meta(resumed) if resumed else {}
    start = cfg.get('load_from')
    if not resumed and start and ':' not in start and not Path(start).expanduser().exists():
        raise UsageError(f'the checkpoint {start} does not exist')

    # A run that release 0.1 or stock began goes on reading its images as it did.
    fit_images = not resumed or meta.get('fits_images', False)
    prepared = prepare(cfg, data, classes, claim.new_annotations(), fit_images=fit_images)
    prepared.write()
    claim.inputs = prepared.inputs
    claim.settle_annotations(cfg)
    if amend:
        amend(cfg)
    warn_of_unread_overrides(cfg, training=True)
    cfg.work_dir = str(claim.run.path)
    _suit_inferencers(cfg)
    fingerprint = prepared.fingerprint or meta.get('data_fingerprint') or {}
    kept = dict(data_fingerprint=fingerprint, fits_images=fit_images)
    if not resumed:
        return Plan(cfg, claim.annotations, kept)
    has_new_schedule = compare(cfg, prepared.fingerprint, meta, resumed)
    resumption = Resumption(resumed, meta.get('seed'), has_new_schedule)
    return Plan(cfg, claim.annotations, kept, resumption)


def plan_test(
    cfg: Config, annotations: Path, data: Any, classes: Sequence[str] | None, amend: Amend | None
) -> Plan:
    is_matched = data is not None and not reads_classes_as_text(cfg)
    trained = classes_of(load(cfg.load_from)) if is_matched else None
    prepared = prepare(cfg, data, classes, annotations, training=False, trained_classes=trained)
    prepared.write()
    warn_of_unread_overrides(cfg, training=False)
    if amend:
        amend(cfg)
    return Plan(cfg, annotations, {})


def _suit_inferencers(cfg: Config) -> None:
    """They read the checkpoint, which needs our loader, before they meet the backbone's type."""
    imports = cfg.get('custom_imports') or dict(allow_failed_imports=True)
    names = imports.get('imports') or []
    names = [names] if isinstance(names, str) else names
    cfg.custom_imports = dict(imports, imports=list(dict.fromkeys([*names, 'swin_backbone'])))
    loader = cfg.get('test_dataloader') or cfg.get('val_dataloader')
    if loader and is_segmenter(cfg):  # mmseg's `inference_model` reads this copy
        cfg.test_pipeline = copy.deepcopy(leaf_datasets(loader.dataset)[0].get('pipeline'))
