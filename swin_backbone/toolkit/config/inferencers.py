"""Letting the toolboxes' own inferencers open a saved config in a new process."""

from __future__ import annotations

import copy

from mmengine.config import Config

from ..iterables import unique
from .lookup import first_dataset, inference_split, is_segmenter


def prepare_for_inferencers(cfg: Config) -> None:
    """Make the config import this package, and update the pipeline that mmseg's tools read."""
    # They read the checkpoint, which needs our loader, before they meet the backbone's type.
    imports = cfg.get('custom_imports') or dict(allow_failed_imports=True)
    names = imports.get('imports') or []
    if isinstance(names, str):
        names = [names]
    cfg.custom_imports = dict(imports, imports=unique([*names, 'swin_backbone']))
    split = inference_split(cfg)
    if split and is_segmenter(cfg):  # mmseg's `inference_model` reads this copy
        cfg.test_pipeline = copy.deepcopy(first_dataset(cfg, split).get('pipeline'))
