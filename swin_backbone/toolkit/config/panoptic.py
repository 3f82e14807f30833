"""`--data` with a panoptic config. Such labels have objects and no stuff."""

from __future__ import annotations

from mmengine.config import Config

from ... import log
from ...errors import UsageError
from .lookup import dicts_of_type


def learn_only_objects(cfg: Config) -> None:
    """Make a panoptic model learn and predict instances. Any other config stays as it is.

    Raises:
        UsageError: if the model has no such mode.
    """
    loaders = dicts_of_type(cfg, 'LoadPanopticAnnotations')
    if not loaders:
        return
    test_cfg = cfg.model.get('test_cfg') or {}
    if 'instance_on' not in test_cfg:
        raise UsageError(
            f'{cfg.filename} is a panoptic config, and --data reads no panoptic labels. Give a '
            'config for instances or for label maps, or define a CocoPanopticDataset in this one'
        )
    log.info('--data has no panoptic labels, so this panoptic model learns only instances')
    test_cfg.update(panoptic_on=False, semantic_on=False, instance_on=True)
    for loader in loaders:
        loader.clear()
        loader.update(type='LoadAnnotations', with_bbox=True, with_mask=True)
