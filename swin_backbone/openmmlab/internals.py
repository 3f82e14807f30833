"""All that we need of OpenMMLab and that is not its public API. A test fails when any moves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from mmengine.config import Config
from mmengine.config.utils import MODULE2PACKAGE
from mmengine.device import utils as devices
from mmengine.hooks import checkpoint_hook
from mmengine.runner import EpochBasedTrainLoop, checkpoint
from mmengine.utils import is_installed
from torch import nn


def loader_for(location: str) -> Callable[[str, Any], Any]:
    """Return the function that is registered to read a checkpoint from `location`."""
    return checkpoint.CheckpointLoader._get_checkpoint_loader(location)


def load_into(model: nn.Module, content: dict[str, Any]) -> None:
    """Put a checkpoint that has been read into a model, as `load_from` does."""
    checkpoint._load_checkpoint_to_model(model, content)


def around_each_load(context: Callable[[Mapping[str, Any]], AbstractContextManager]) -> None:
    """From now on, mmengine enters `context(state_dict)` while it puts a file into a model."""
    unwrapped = checkpoint.load_state_dict

    @functools.wraps(unwrapped)
    def load_state_dict(module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> None:
        with context(state_dict):
            unwrapped(module, state_dict, *args, **kwargs)

    checkpoint.load_state_dict = load_state_dict


def zoo_folder() -> str:
    """Return the folder that holds those models of the zoo whose address is not a URL."""
    return checkpoint._get_mmengine_home()


def backbone_of_classifier(content: dict[str, Any]) -> dict[str, Any]:
    """Return the backbone's part of a checkpoint from `mmcls://`."""
    return checkpoint._process_mmcls_checkpoint(content)


@contextmanager
def default_device(kind: str) -> Iterator[None]:
    """Make mmengine build its models on this kind of device. It has no setting for that."""
    before, devices.DEVICE = devices.DEVICE, kind
    try:
        yield
    finally:
        devices.DEVICE = before


@contextmanager
def last_checkpoint_opened_by(opener: Callable[[str, str], Any]) -> Iterator[None]:
    """Make `CheckpointHook` write `last_checkpoint` through `opener`, in place of `open`."""
    vars(checkpoint_hook)['open'] = opener
    try:
        yield
    finally:
        del vars(checkpoint_hook)['open']


def config_as(kind: type[Config], cfg: Config, filename: str) -> Config:
    """Return a copy of `cfg` as an instance of the subclass `kind`, under another file name."""
    copy = object.__new__(kind)
    vars(copy).update(vars(cfg.copy()), _filename=filename)
    return copy


def find_forks_of_mmseg() -> None:
    """Make `mmseg::` in configs find the module if its distribution has another name (OneDL)."""
    if not is_installed('mmsegmentation'):
        MODULE2PACKAGE['mmseg'] = 'mmseg'


def count_epoch(loop: EpochBasedTrainLoop) -> None:
    """Advance the loop's count of finished epochs."""
    loop._epoch += 1
