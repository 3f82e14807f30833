"""`--flip` and `--no-flip`: whether training mirrors its images."""

from __future__ import annotations

from typing import Any

from mmengine.config import Config, ConfigDict

from ...errors import UsageError
from .lookup import dicts_in, training_pipelines, type_name

_FLIPS = ('RandomFlip', 'HorizontalFlip', 'VerticalFlip', 'Flip')  # the last three are Albu's


def set_flips(cfg: Config, flips: bool) -> None:
    """Take the flips out of training, or add one where there is none."""
    pipelines = training_pipelines(cfg)
    if not flips:
        _remove_flips(pipelines)
        return
    for pipeline in pipelines:
        is_last = type_name(pipeline[-1]).startswith('Pack')  # or else a wrapper's pipeline follows
        if is_last and not has_flip(pipeline):
            pipeline.insert(-1, ConfigDict(type='RandomFlip', prob=0.5))
    if not has_flip(pipelines):
        raise UsageError(f'--flip finds no place for RandomFlip in {cfg.filename}. Add it there')


def has_flip(node: Any) -> bool:
    """Whether there is a flip anywhere in this part of a config."""
    return any(type_name(transform) in _FLIPS for transform in dicts_in(node))


def _remove_flips(node: Any) -> None:
    if isinstance(node, list):
        node[:] = [child for child in node if type_name(child) not in _FLIPS]
        for child in node:
            _remove_flips(child)
    elif isinstance(node, dict):
        for child in node.values():
            _remove_flips(child)
