"""`--flip` and `--no-flip`: whether training mirrors its images, in any config."""

from __future__ import annotations

from typing import Any

from mmengine.config import Config, ConfigDict

from ...errors import UsageError
from .lookup import dicts_in, type_name
from .size import training_pipelines

_FLIPS = ('RandomFlip', 'HorizontalFlip', 'VerticalFlip', 'Flip')  # the last three are Albu's


def set_flips(cfg: Config, flips: bool) -> None:
    """Take the mirroring steps out of training, or add one where there is none."""
    pipelines = training_pipelines(cfg)
    if not flips:
        _remove_flips(pipelines)
        return
    for steps in pipelines:
        is_packed = type_name(steps[-1]).startswith('Pack')  # or else a wrapper's steps follow
        if is_packed and not is_flipped(steps):
            steps.insert(-1, ConfigDict(type='RandomFlip', prob=0.5))
    if not is_flipped(pipelines):
        raise UsageError(f'--flip finds no place for RandomFlip in {cfg.filename}. Add it there')


def is_flipped(steps: Any) -> bool:
    return any(type_name(step) in _FLIPS for step in dicts_in(steps))


def _remove_flips(node: Any) -> None:
    if isinstance(node, list):
        node[:] = [step for step in node if type_name(step) not in _FLIPS]
    if isinstance(node, (list, dict)):
        for child in node.values() if isinstance(node, dict) else node:
            _remove_flips(child)
