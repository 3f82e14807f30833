"""Counting the images that a config's own settings keep out of training."""

from __future__ import annotations

from mmengine.config import Config

from ..data.labels import Data
from ..data.notes import Notes
from ..iterables import unique
from .lookup import dicts_in, first_dataset, splits_of, type_name

_FILTERS = 'train_dataloader.dataset.filter_cfg'


def count_skipped_images(cfg: Config, data: Data, *, is_filtered: bool) -> Notes:
    """Return notes on the images that training skips.

    Args:
        is_filtered: Whether `data` was read through the config's own data sets, and so already
            lacks what their `filter_cfg` and `indices` leave out.
    """
    notes = Notes()
    filters = {} if is_filtered else first_dataset(cfg, 'train').get('filter_cfg') or {}
    if data.task != 'semantic':
        remedy = ' and '.join(_settings_that_keep_empty_images(cfg, filters))
        for image in data.splits['train']:
            if remedy and not image.instances:
                reason = (
                    f'training images left out: they have no objects. To use them, set {remedy}'
                )
                notes.add(reason, image.path)
            elif min(image.size) < filters.get('min_size', 0):
                notes.add(f'training images left out: below {_FILTERS}.min_size', image.path)
    if is_filtered:
        return notes

    for split, images in data.splits.items():
        indices = first_dataset(cfg, split).get('indices') if split in splits_of(cfg) else None
        if indices is not None:
            kept = abs(indices) if isinstance(indices, int) else len(indices)
            notes.add("images left out: by a data set's indices", split, len(images) - kept)
    return notes


def _settings_that_keep_empty_images(cfg: Config, filters: dict) -> list[str]:
    """Return what must be set for images without objects to be trained on."""
    settings = []
    if filters.get('filter_empty_gt'):
        settings.append(f'{_FILTERS}.filter_empty_gt=False')
    for transform in dicts_in(cfg.train_dataloader.dataset):
        if type_name(transform) == 'RandomCrop' and not transform.get('allow_negative_crop'):
            settings.append('allow_negative_crop=True in RandomCrop')
        if type_name(transform) == 'FilterAnnotations' and transform.get('keep_empty', True):
            settings.append('keep_empty=False in FilterAnnotations')
    return unique(settings)
