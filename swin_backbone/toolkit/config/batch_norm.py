"""Keeping a batch of one image from a head that pools to 1 x 1 and then has batch norm."""

from __future__ import annotations

import math

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import get_world_size

from ... import log
from ...errors import UsageError
from .lookup import dicts_in, type_name

_POOLING_HEADS = ('UPerHead', 'PSPHead', 'ASPPHead')


def avoid_batches_of_one(cfg: Config, image_count: int) -> None:
    """For such a head, refuse a batch size of 1, and drop an epoch's last image if it is alone."""
    head = _pooling_head_with_batch_norm(cfg)
    if head is None:
        return
    loader = cfg.train_dataloader
    batch = loader.get('batch_size', 1)
    if batch == 1:
        raise UsageError(
            f'{head} has batch norm, which needs train_dataloader.batch_size of 2 or more. '
            "Raise it, or give the head norm_cfg=dict(type='GN', num_groups=32)"
        )
    is_by_epoch = type_name(loader.get('sampler') or {}) == 'DefaultSampler'
    is_last_alone = math.ceil(image_count / get_world_size()) % batch == 1 and image_count > batch
    if is_by_epoch and is_last_alone and 'batch_sampler' not in loader:
        loader.drop_last = True
        log.info(f"Each epoch's last image is skipped, as {head} cannot train on one alone")


def _pooling_head_with_batch_norm(cfg: Config) -> str | None:
    is_synchronised = get_world_size() > 1 and get_device() != 'cpu'
    local_norms = ('BN', 'BN2d') if is_synchronised else ('BN', 'BN2d', 'SyncBN')
    for head in dicts_in(cfg.model):
        if (
            type_name(head).endswith(_POOLING_HEADS)
            and 1 in head.get('pool_scales', [1])
            and type_name(head.get('norm_cfg') or {}) in local_norms
        ):
            return type_name(head)
    return None
