"""Where a config's settings would skip some of the training data, or fail on it in mid-run."""

from __future__ import annotations

import math

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import get_world_size

from ... import log
from ...errors import UsageError
from ..data.labels import Data
from .lookup import dicts_in, leaf_datasets, type_name


def count_skipped(cfg: Config, data: Data, is_filtered: bool) -> None:
    """Note the images that training skips. `is_filtered`: the data sets have dropped theirs."""
    dataset = cfg.train_dataloader.dataset
    leaf, key = leaf_datasets(dataset)[0], 'train_dataloader.dataset'
    filters = {} if is_filtered else leaf.get('filter_cfg') or {}
    causes = [f'{key}.filter_cfg.filter_empty_gt=False'] if filters.get('filter_empty_gt') else []
    for step in dicts_in(dataset):
        if type_name(step) == 'RandomCrop' and not step.get('allow_negative_crop'):
            causes.append('allow_negative_crop=True in RandomCrop')
        if type_name(step) == 'FilterAnnotations' and step.get('keep_empty', True):
            causes.append('keep_empty=False in FilterAnnotations')
    remedy = ' and '.join(dict.fromkeys(causes))
    for item in data.splits['train'] if data.task != 'semantic' else ():
        if remedy and not item.shapes:
            reason = f'training images left out: they have no objects. To use them, set {remedy}'
            data.notes.add(reason, item.path)
        elif min(item.size) < filters.get('min_size', 0):
            data.notes.add(f'training images left out: below {key}.filter_cfg.min_size', item.path)
    for split, items in data.splits.items():
        loader = None if is_filtered else cfg.get(f'{split}_dataloader')
        if loader and (indices := leaf_datasets(loader.dataset)[0].get('indices')) is not None:
            kept = abs(indices) if isinstance(indices, int) else len(indices)
            data.notes.add("images left out: by a data set's indices", split, len(items) - kept)


def check_batch(cfg: Config, images: int) -> None:
    """Keep a batch of one image from a head that pools to 1 x 1 and then has batch norm."""
    is_shared = get_world_size() > 1 and get_device() != 'cpu'
    norms = ('BN', 'BN2d') if is_shared else ('BN', 'BN2d', 'SyncBN')
    heads = [
        type_name(head)
        for head in dicts_in(cfg.model)
        if type_name(head).endswith(('UPerHead', 'PSPHead', 'ASPPHead'))
        and 1 in head.get('pool_scales', [1])
        and type_name(head.get('norm_cfg') or {}) in norms
    ]
    loader = cfg.train_dataloader
    if not heads:
        return
    if (batch := loader.get('batch_size', 1)) == 1:
        raise UsageError(
            f'{heads[0]} has batch norm, which needs train_dataloader.batch_size of 2 or more. '
            "Raise it, or give the head norm_cfg=dict(type='GN', num_groups=32)"
        )
    is_by_epoch = type_name(loader.get('sampler') or {}) == 'DefaultSampler'
    is_last_alone = math.ceil(images / get_world_size()) % batch == 1 and images > batch
    if is_by_epoch and is_last_alone and 'batch_sampler' not in loader:
        loader.drop_last = True
        log.info(f"Each epoch's last image is skipped, as {heads[0]} cannot train on one alone")
