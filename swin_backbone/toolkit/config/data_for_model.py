"""Reading the data that a config is to be trained or scored on. The config stays as it is."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from mmengine.config import Config

from ...errors import UsageError
from ...files import cache_folder
from ..data.classes import Known, renumber
from ..data.folders import some
from ..data.labels import Data
from ..data.reading import OBJECTS, read_data
from .defined_data import read_stated
from .image_reader import ImageReader
from .load import scope_of
from .lookup import classes_in, is_segmenter, only_dataset, steps_of

_IGNORED_ZERO = '(ignored)'  # the name of the value 0 under `reduce_zero_label`


def read_for_config(
    cfg: Config,
    split: str,
    paths: Sequence[Path],
    classes: Sequence[str] = (),
    trained_classes: Sequence[str] = (),
    known: Known | None = None,
) -> Data | None:
    """Return the data at `paths`, or else that which the config states. None if it is unchecked.

    Args:
        split: 'train' or 'test'.
        trained_classes: Those of the checkpoint that is scored, to which the data's are matched.
        known: What a run that is continued has learned.
    """
    if not cfg.get(f'{split}_dataloader'):
        raise UsageError(f'the config {cfg.filename} has no {split}_dataloader')
    with scope_of(cfg):
        if not paths:
            return read_stated(cfg, split) if cfg.get('check_data', True) else None
        leaf = only_dataset(cfg, split)
        reader = ImageReader(leaf.pipeline)

    usual = list(trained_classes) or classes_in(leaf.get('metainfo'))
    if trained_classes and (unknown := [name for name in classes if name not in usual]):
        raise UsageError(f'--classes names {some(unknown)}, but the model knows {some(usual, 20)}')
    zero = [_IGNORED_ZERO] if leaf.get('reduce_zero_label') else []
    data = read_data(
        paths,
        classes and [*zero, *classes],
        _task(cfg),
        usual_classes=usual and zero + usual,
        known=known and known._replace(classes=zero + known.classes),
        own_loader=reader.own_loader and (lambda item: reader.load(item.path)),
        scoring=split == 'test',
        held_out_from=cfg.get('held_out_from'),
        may_be_binary=not zero,
        cache=cache_folder('images'),
    )
    can_match = data.mask_lookup is not None or set(data.classes) <= {*zero, *usual}
    if split == 'test' and usual and can_match:
        renumber(data, zero + usual)
    return data


def _task(cfg: Config) -> str:
    if is_segmenter(cfg):
        return 'semantic'
    if not any(step.get('with_mask') for step in steps_of(cfg, 'LoadAnnotations')):
        return 'boxes'
    return OBJECTS if cfg.model.get('roi_head') else 'instances'
