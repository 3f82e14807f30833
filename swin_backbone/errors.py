"""The errors that a user can put right. The command line prints them without a traceback."""

from __future__ import annotations

import importlib
from types import ModuleType


class UsageError(RuntimeError):
    """An argument, config, data set or environment that cannot work."""


class CheckpointError(UsageError):
    """A checkpoint that cannot be read, or does not fit the model."""


def require(module: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to get it."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError, AssertionError) as error:  # OpenMMLab asserts on versions
        package = module.partition('.')[0]
        is_openmmlab = package in ('mmcv', 'mmdet', 'mmseg')
        remedy = 'swin-backbone setup' if is_openmmlab else f'pip install {package}'
        raise UsageError(f'{purpose} needs {package} ({error}). Run: {remedy}') from error
