"""Reading an image as a config's pipeline does, up to where its augmentation starts."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.registry import TRANSFORMS

from ...errors import UsageError
from ..data.images import read_image
from ..data.scaling import Scaling, for_eight_bits
from .lookup import type_name

_USUAL_OPTIONS = dict(color_type='color', imdecode_backend='cv2', ignore_empty=False)
_HARMLESS_OPTIONS = ('type', '_scope_', 'to_float32')


class ImageReader:
    """Turns a path or an array into (H, W, bands) as the steps in `rest` expect it."""

    def __init__(self, pipeline: Sequence[Any]) -> None:
        first, *self.rest = pipeline
        self.own_loader = None if is_usual_loader(first) else TRANSFORMS.build(first)
        self.scaling = None
        if self.rest and type_name(self.rest[0]) == 'ScaleBands':
            step = self.rest.pop(0)
            self.scaling = Scaling(list(step['low']), list(step['high'])) if 'low' in step else None
        self._to_float32 = bool(first.get('to_float32'))

    def __call__(self, source: str | Path | np.ndarray) -> np.ndarray:
        name = 'the array' if isinstance(source, np.ndarray) else str(source)
        pixels = source if isinstance(source, np.ndarray) else self.load(source)
        if self.scaling:
            pixels = self.scaling(pixels, name)
        elif not self.own_loader:
            pixels = for_eight_bits(pixels, name)
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        return np.ascontiguousarray(pixels, np.float32 if self._to_float32 else None)

    def load(self, path: str | Path, info: dict[str, Any] | None = None) -> np.ndarray:
        """Return the unscaled pixels. `info` is what else the data set knows of the image."""
        if self.own_loader is None:
            return read_image(path, len(self.scaling.low) if self.scaling else None)
        try:
            return np.asarray(self.own_loader(dict(info or {}, img_path=str(path)))['img'])
        except Exception as error:  # the user's code
            loader = type(self.own_loader).__name__
            raise UsageError(f'the image {path} cannot be read by {loader}: {error!r}') from error


def is_usual_loader(step: Any) -> bool:
    """False for a loader of the user's: another type, or one with options such as `color_type`."""
    return type_name(step) == 'LoadImageFromFile' and all(
        key in _HARMLESS_OPTIONS or value == _USUAL_OPTIONS.get(key) for key, value in step.items()
    )


def picture(pixels: np.ndarray) -> np.ndarray:
    """Return uint8 BGR (H, W, 3) to draw on. Of more bands, the first three are taken as RGB."""
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    bands = pixels.shape[2]
    pixels = pixels if bands == 3 else pixels[..., [2 % bands, 1 % bands, 0]]
    return np.ascontiguousarray(pixels.clip(0, 255), np.uint8)
