"""The one entry for a job: check the data, fit the config to it, and say what will be used."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import DefaultScope

from ...errors import UsageError
from ..config_tree import dicts_in, is_segmenter, leaf_datasets
from . import bands, checks, retarget
from .folders import some
from .labels import Data
from .masks import IGNORED
from .prepared import Prepared
from .reader import ImageReader, is_usual_loader
from .source import OBJECTS, read_data
from .stated import read_stated
from .table import report

_IGNORED_ZERO = '(ignored)'  # the name of the value 0 under `reduce_zero_label`


def prepare(
    cfg: Config,
    data: Data | str | Path | None,
    classes: Sequence[str] | None,
    output: Path,
    training: bool = True,
    trained_classes: Sequence[str] | None = None,
    fit_images: bool = True,
) -> Prepared:
    """Changes `cfg` and writes nothing: the result does, into `output`.

    Without `data`, the config's own data sets are checked. `trained_classes` are those of the
    checkpoint that is scored. Without `fit_images`, images are read as the config says already.
    """
    if classes and data is None:
        raise UsageError('--classes needs --data')
    names = ('train', 'val', 'test') if training else ('test',)
    splits = [name for name in names if cfg.get(f'{name}_dataloader')]
    prepared, is_given = Prepared(Path(output).absolute()), data is not None
    pipeline = leaf_datasets(cfg[f'{splits[0]}_dataloader'].dataset)[0].get('pipeline')
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')):
        if data is None:
            splits = [name for name in splits if name != 'test' or not training]
            if not cfg.get('check_data', True) or not (data := read_stated(cfg, splits)):
                return prepared
            prepared.inputs = sorted({p for i in data.items for p in (i.source, i.path.parent)})
            metrics = list(dicts_in([cfg.get(f'{split}_evaluator') for split in splits]))
        else:
            if not isinstance(data, Data):
                data = _read(cfg, splits[0], data, list(classes or ()), trained_classes)
            metrics = _point_at(cfg, data, splits, prepared)

    checks.fit_caps(cfg, data, metrics, may_change=is_given)
    if training:
        checks.count_skipped(cfg, data, is_filtered=not is_given)
        checks.check_batch(cfg, len(data.measured))
        if fit_images:
            bands.fit_for_training(cfg, data, pipeline, is_new_data=is_given)
        if is_given or 'image_sizes' not in cfg:
            sizes = data.image_sizes
            median = tuple(np.median(sizes, 0).astype(int).tolist())
            cfg.image_sizes = dict(median=median, largest=tuple(sizes.max(0).tolist()))
    elif fit_images and is_usual_loader(pipeline[0]):
        bands.fit_for_scoring(cfg, data)
    report(data)
    return prepared


def _read(
    cfg: Config, split: str, path: str | Path, classes: list[str], trained: Sequence[str] | None
) -> Data:
    leaf, scoring = retarget.only_dataset(cfg, split), split != 'train'
    usual = (leaf.get('metainfo') or {}).get('classes') or ()
    usual = list(trained or ([usual] if isinstance(usual, str) else usual))
    if trained and (unknown := [name for name in classes if name not in trained]):
        raise UsageError(f'--classes names {some(unknown)}, but the model knows {some(usual, 20)}')
    reader = ImageReader(leaf.pipeline)
    zero = [_IGNORED_ZERO] if leaf.get('reduce_zero_label') else []
    data = read_data(
        path,
        classes and zero + classes,
        _task(cfg),
        usual_classes=usual and zero + usual,
        own_loader=reader.own_loader and (lambda item: reader.load(item.path)),
        scoring=scoring,
        held_out_from=cfg.get('held_out_from'),
        may_be_binary=not zero,
    )
    if scoring and usual and set(data.classes) <= {*zero, *usual}:  # match them by name
        if data.mask_lookup is not None:
            numbers = np.full(256, IGNORED, np.uint8)
            numbers[: len(data.classes)] = [(zero + usual).index(name) for name in data.classes]
            data.mask_lookup = np.where(
                data.mask_lookup < len(data.classes), numbers[data.mask_lookup], data.mask_lookup
            )
        data.classes = zero + usual
    return data


def _task(cfg: Config) -> str:
    if is_segmenter(cfg):
        return 'semantic'
    if not any(step.get('with_mask') for step in retarget.steps_of(cfg, 'LoadAnnotations')):
        return 'boxes'
    return OBJECTS if cfg.model.get('roi_head') else 'instances'


def _point_at(cfg: Config, data: Data, splits: list[str], prepared: Prepared) -> list[Any]:
    """Returns the metrics."""
    skips_zero = bool(retarget.only_dataset(cfg, splits[0]).get('reduce_zero_label'))
    classes = data.classes[skips_zero:]
    settings = {name: prepared.add(data, name) for name in data.splits}
    metrics = []
    for split in splits:
        chosen = settings.get(split) or settings['val']
        retarget.point_dataset(cfg, split, chosen, classes)
        if split != 'train':
            has_masks = data.task == 'instances' and _task(cfg) != 'boxes'
            metrics += retarget.point_evaluator(cfg, split, chosen['ann_file'], has_masks)
    if data.task == 'semantic':
        for step in retarget.steps_of(cfg, 'LoadAnnotations'):
            step.pop('reduce_zero_label', None)  # the data set's own setting decides
    else:
        retarget.fit_mask_loading(cfg, data)
    retarget.set_class_count(cfg.model, classes)
    if 'train' in splits and (data.held_out_from or 'held_out_from' in cfg):
        cfg.held_out_from = data.held_out_from
    return metrics
