"""The ways in which a model may be shown an image: shrunk by how much, and cut into which tiles.

A model knows objects at the scale of its training images as they were stored. An image far larger
than those may show a wider field, which needs tiles, or the same in more pixels, which needs
shrinking, or some of each.
"""

from __future__ import annotations

import functools
import math
from numbers import Integral, Real
from typing import NamedTuple

import cv2
import numpy as np

from ...errors import UsageError
from ..config.lookup import dicts_of_type
from . import tiles
from .enlargement import EnlargementTest
from .model import TrainedModel

Size = tuple[int, int]  # width, height
Shape = tuple[int, int]  # height, width

FIT = 'fit'  # in place of a scale: whatever gives a large image the size of a training image
_LARGE = 1.5  # an image is large from so many times the side of a typical training image
_LEAST_SCALE_RATIO = 1.3  # between two scales that are tried
_SMALLEST_TILE = 32
_FALLBACK_TILE = (1024, 1024)  # for a model that never resizes, if its training images are unknown
_SAMPLED_IMAGES = 16


class TrainingSize(NamedTuple):
    typical: Size
    longest_side: int  # of any image


class View(NamedTuple):
    """An image shrunk by `scale` to `shape`, and cut into `tiles`. One tile is the whole image."""

    scale: float
    shape: Shape
    tiles: list[tiles.Tile]

    def shrink(self, pixels: np.ndarray) -> np.ndarray:
        """Return the image (H, W, bands) at this view's shape."""
        if pixels.shape[:2] == self.shape:
            return pixels
        bands = (band.astype(np.float32) for band in pixels.transpose(2, 0, 1))  # OpenCV takes four
        size = self.shape[::-1]
        small = np.dstack([cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in bands])
        return (small if pixels.dtype.kind == 'f' else small.round()).astype(pixels.dtype)


class ViewPlanner:
    """Lists the views that may suit an image. `tile` and `scale` are as in `Predictor`."""

    def __init__(
        self, model: TrainedModel, tile: int | Size | None = None, scale: float | str | None = None
    ) -> None:
        self._model, self._chooses_tiles, self._scale = model, tile is None, scale
        self._tile_size = _parse_tile(tile)
        is_factor = isinstance(scale, Real) and 0 < float(scale) <= 1
        if scale not in (None, FIT) and not is_factor:
            raise UsageError(
                f"a scale is above 0 and at most 1, such as 0.25, or is '{FIT}'; got {scale}"
            )
        scales = [transform['scale'] for transform in model.transforms if transform.get('scale')]
        self._resized_to = tuple(np.resize(scales[0], 2).tolist()) if scales else None
        self._enlargement_test = EnlargementTest(model)
        if scale == FIT and self._scene_size is None:
            raise UsageError(
                f"the scale '{FIT}' needs the size of the training images, which "
                f'{model.cfg.filename} does not give. Give a number, such as 0.25'
            )

    def views(self, pixels: np.ndarray) -> list[View]:
        """Return an image's views, the most shrunk first. Only a detector has several.

        Raises:
            UsageError: if a segmenter could be given the image in two ways.
        """
        shape = pixels.shape[:2]
        if self._scale != FIT and (self._scale or not self._chooses_tiles):
            return [self._view(shape, float(self._scale or 1))]
        tile_size = self._choose_tile_size(shape, _LARGE)
        if tile_size is None or self._scene_size is None:
            return [View(1.0, shape, tiles.layout(shape, self._tile_size or tile_size))]
        as_one_image = max(self._scene_size.typical) / max(shape)
        if self._scale == FIT:
            return [self._view(shape, as_one_image)]
        if self._model.is_segmenter:
            return [self._view(shape, self._segmenters_scale(pixels, as_one_image))]
        halvings = range(math.floor(-math.log2(as_one_image * _LEAST_SCALE_RATIO)), -1, -1)
        return [self._view(shape, scale) for scale in (as_one_image, *(0.5**n for n in halvings))]

    def _segmenters_scale(self, pixels: np.ndarray, as_one_image: float) -> float:
        """Choose by the pixels. A segmenter's confidence grows with size, so that is no guide."""
        if self._enlargement_test.is_enlarged(pixels, as_one_image):
            return as_one_image
        if self.training_size and not self._was_trained_on_whole_images(self.training_size):
            return 1.0
        height, width = pixels.shape[:2]
        raise UsageError(
            f'an image of {width}x{height} is far larger than those that the segmenter knows. '
            f'If it shows one such scene in more pixels, give --scale {FIT}. If it shows a wider '
            'field, as a mosaic does, give --scale 1 (in Python, scale=)'
        )

    @functools.cached_property
    def _scene_size(self) -> TrainingSize | None:
        """The size of the training images. If that is unknown, what the config resizes them to."""
        if self.training_size is None and self._resized_to:
            return TrainingSize(self._resized_to, 2 * max(self._resized_to))
        return self.training_size

    @functools.cached_property
    def training_size(self) -> TrainingSize | None:
        """The size of the training images, as recorded. Or else the validation set stands in."""
        recorded = self._model.image_sizes
        if recorded:
            return TrainingSize(recorded.median, max(recorded.largest))
        paths = self._model.image_paths('val', _SAMPLED_IMAGES)
        if not paths:
            return None
        try:
            sizes = np.array([self._model.reader.load(path).shape[1::-1] for path in paths])
        except UsageError:  # which is not about the image that is being predicted
            return None
        width, height = sizes[np.argsort(sizes.prod(1))[len(sizes) // 2]].tolist()
        return TrainingSize((width, height), int(sizes.max()))

    def _view(self, shape: Shape, scale: float) -> View:
        shape = max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)
        tile_size = self._tile_size
        if self._chooses_tiles:
            tile_size = self._choose_tile_size(shape, _LEAST_SCALE_RATIO)
        return View(scale, shape, tiles.layout(shape, tile_size))

    def _choose_tile_size(self, shape: Shape, large: float) -> Size | None:
        """Return a size if the image is over `large` times the typical one, and larger than any."""
        side, resized_side = max(shape), max(self._resized_to or _FALLBACK_TILE)
        if self._model.image_sizes is None and side <= resized_side:
            return None  # without opening the data set
        if self._scene_size is None:
            return _FALLBACK_TILE if side > 2 * resized_side else None
        typical, longest_side = self._scene_size
        if side <= max(large * max(typical), longest_side):
            return None
        short, long = sorted(max(length, _SMALLEST_TILE) for length in typical)
        return (long, short) if shape[1] >= shape[0] else (short, long)

    def _was_trained_on_whole_images(self, training_size: TrainingSize) -> bool:
        """Whether the model saw whole scenes resized to one size, and not crops or tiles."""
        if self._resized_to is None:
            return False
        typical, longest_side = training_size
        factor = min(max(self._resized_to) / max(typical), min(self._resized_to) / min(typical))
        width, height = (int(side * factor + 0.5) for side in typical)  # as mmcv's Resize
        were_tiles = min(typical) == longest_side <= width  # equal squares that are never shrunk
        if were_tiles:
            return False
        for crop in dicts_of_type(self._model.cfg.get('train_dataloader'), 'RandomCrop'):
            seen = np.minimum(np.resize(crop['crop_size'], 2), (height, width))
            if seen.prod() <= width * height / 2:
                return False
        return True


def _parse_tile(tile: int | Size | None) -> Size | None:
    """Return the width and the height that the user asked for. None for 0, and for None."""
    sides = tuple(tile) if isinstance(tile, (tuple, list)) else (tile or 0, tile or 0)
    if sides == (0, 0):
        return None
    are_sides = all(isinstance(side, Integral) and side >= _SMALLEST_TILE for side in sides)
    if len(sides) != 2 or not are_sides:
        raise UsageError(
            f'a tile is a side, or a width and a height, of at least {_SMALLEST_TILE} px, '
            f'or 0 for no tiles; got {tile}'
        )
    return sides[0], sides[1]
