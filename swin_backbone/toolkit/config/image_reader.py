"""Reading an image as a config's pipeline does, up to where its augmentation starts."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.registry import TRANSFORMS

from ...errors import UsageError
from ..data.images import read_image
from ..data.scaling import Scaling, scale_by_bit_depth
from .lookup import type_name

_DEFAULT_OPTIONS = dict(color_type='color', imdecode_backend='cv2', ignore_empty=False)
_HARMLESS_OPTIONS = ('type', '_scope_', 'to_float32')


class ImageReader:
    """Turns a path or an array into (H, W, bands), as the `later_transforms` expect it."""

    def __init__(self, pipeline: Sequence[Any]) -> None:
        loader, *self.later_transforms = pipeline
        self.own_loader = None if is_default_loader(loader) else TRANSFORMS.build(loader)
        self.scaling = None
        if self.later_transforms and type_name(self.later_transforms[0]) == 'ScaleBands':
            self.scaling = scaling_of(self.later_transforms.pop(0))
        self._to_float32 = bool(loader.get('to_float32'))

    def __call__(self, source: str | Path | np.ndarray) -> np.ndarray:
        if isinstance(source, np.ndarray):
            name, pixels = 'the array', source
        else:
            name, pixels = str(source), self.load(source)
        if self.scaling:
            pixels = self.scaling(pixels, name)
        elif not self.own_loader:
            pixels = scale_by_bit_depth(pixels, name)
        if pixels.ndim == 2:
            pixels = pixels[..., None]
        return np.ascontiguousarray(pixels, np.float32 if self._to_float32 else None)

    def load(self, path: str | Path, info: dict[str, Any] | None = None) -> np.ndarray:
        """Return the unscaled pixels. `info` is what else the data set knows of the image."""
        if self.own_loader is None:
            return read_image(path, self.scaling.bands if self.scaling else None)
        try:
            return np.asarray(self.own_loader(dict(info or {}, img_path=str(path)))['img'])
        except Exception as error:  # the user's code
            loader = type(self.own_loader).__name__
            raise UsageError(f'the image {path} cannot be read by {loader}: {error!r}') from error


def is_default_loader(transform: Any) -> bool:
    """False for a loader of the user's: another type, or one with options such as `color_type`."""
    return type_name(transform) == 'LoadImageFromFile' and all(
        key in _HARMLESS_OPTIONS or value == _DEFAULT_OPTIONS.get(key)
        for key, value in transform.items()
    )


def scaling_of(scale_bands: dict[str, Any]) -> Scaling | None:
    """Return the range of a `ScaleBands` transform, or None if it goes by each image's depth."""
    if 'low' not in scale_bands:
        return None
    return Scaling(list(scale_bands['low']), list(scale_bands['high']))
