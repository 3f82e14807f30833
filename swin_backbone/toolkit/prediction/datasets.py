"""A look at the data sets that a trained model's config names, if they are still there."""

from __future__ import annotations

import io
import os
from contextlib import redirect_stdout
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from ..config.load import scope_of
from ..config.tree import leaf_datasets


def open_dataset(cfg: Config, split: str, **overrides: Any) -> Any:
    """None if the config has no such split, or its files cannot be opened."""
    try:
        with scope_of(cfg), redirect_stdout(io.StringIO()):  # pycocotools prints
            part = leaf_datasets(cfg[f'{split}_dataloader'].dataset)[0]
            dataset = DATASETS.build(dict(part, **overrides))
        return dataset if os.path.isfile(dataset.get_data_info(0)['img_path']) else None
    except Exception:  # the data is elsewhere now, which each kind of data set says in its way
        return None


def image_paths(cfg: Config, split: str, most: int) -> list[str]:
    if (dataset := open_dataset(cfg, split, pipeline=[])) is None:
        return []
    return [dataset.get_data_info(i)['img_path'] for i in spread(len(dataset), most)]


def spread(count: int, most: int) -> list[int]:
    """Up to `most` indices below `count`, evenly apart."""
    return [i * count // min(count, most) for i in range(min(count, most))]
