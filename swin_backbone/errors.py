"""The errors that a user can put right. The command line prints them without a traceback."""

from __future__ import annotations

import importlib
from types import ModuleType

# What `swin-backbone setup` brings, by itself or through OpenMMLab.
FROM_SETUP = set(
    """mmengine mmcv mmdet mmseg cv2 PIL matplotlib scipy pycocotools yaml pkg_resources tqdm
    tifffile imagecodecs imagehash ftfy regex""".split()
)


class UsageError(RuntimeError):
    """An argument, config, data set or environment that cannot work."""


class CheckpointError(UsageError):
    """A checkpoint that cannot be read, or does not fit the model."""


def remedy_for(package: str) -> str:
    """The command that installs a package, which is named as it is imported."""
    return 'swin-backbone setup' if package in FROM_SETUP else f'pip install {package}'


def require(module: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to get it."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError, AssertionError) as error:  # OpenMMLab asserts on versions
        package = module.partition('.')[0]
        raise UsageError(
            f'{purpose} needs {package} ({error}). Run: {remedy_for(package)}'
        ) from error
