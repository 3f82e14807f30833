"""The ways in which a model may be shown an image: shrunk by how much, and cut into which tiles.

A model knows objects at the scale of its training images as they were stored. An image far larger
than those may show a wider field, which needs tiles, or the same in more pixels, which needs
shrinking, or some of each.
"""

from __future__ import annotations

import functools
import logging
import math
from numbers import Integral
from typing import NamedTuple

import cv2
import numpy as np

from ... import log
from ...errors import UsageError
from ..config.lookup import dicts_in, type_name
from . import tiles
from .model import TrainedModel

Size = tuple[int, int]  # width, height
Shape = tuple[int, int]  # height, width

FAR_LARGER = 2.0  # times a side of the training images
LARGER = 1.5  # from here on a detector is tried at several scales
LEAST_STEP = 1.3  # between two scales that are tried
SMALLEST_TILE = 32
UNKNOWN_TILE = (1024, 1024)  # for a model that never resizes, if its training images are not known
SAMPLED_IMAGES = 16


class View(NamedTuple):
    """An image shrunk by `scale` to `shape`, and cut into `tiles`. One tile is the whole image."""

    scale: float
    shape: Shape
    tiles: list[tiles.Tile]

    def shrink(self, pixels: np.ndarray) -> np.ndarray:
        """The image (H, W, bands) at this view's shape."""
        if pixels.shape[:2] == self.shape:
            return pixels
        bands = (band.astype(np.float32) for band in pixels.transpose(2, 0, 1))  # OpenCV takes four
        size = self.shape[::-1]
        small = np.dstack([cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in bands])
        return (small if pixels.dtype.kind == 'f' else small.round()).astype(pixels.dtype)


class Tiling:
    """Lists the views that may suit an image. `tile` and `scale` are as in `Predictor`."""

    def __init__(
        self, model: TrainedModel, tile: int | Size | None = None, scale: float | None = None
    ) -> None:
        self.model, self.is_automatic, self.scale = model, tile is None, scale
        sides = tuple(tile) if isinstance(tile, (tuple, list)) else (tile or 0, tile or 0)
        is_size = all(isinstance(side, Integral) and side >= SMALLEST_TILE for side in sides)
        if sides != (0, 0) and not (is_size and len(sides) == 2):
            raise UsageError(
                f'a tile is a side, or a width and a height, of at least {SMALLEST_TILE} px, '
                f'or 0 for no tiles; got {tile}'
            )
        if scale is not None and not 0 < scale <= 1:
            raise UsageError(f'a scale is above 0 and at most 1, such as 0.25; got {scale:g}')
        self.size = (sides[0], sides[1]) if is_size else None
        scales = [step['scale'] for step in model.steps if step.get('scale')]
        self.resized_to = tuple(np.resize(scales[0], 2).tolist()) if scales else None

    def __call__(self, shape: Shape) -> list[View]:
        """The views of an image, from the most shrunk to the least. Only a detector has several."""
        if self.scale or not self.is_automatic:
            return [self._view(shape, self.scale or 1.0)]
        size = self._automatic_size(shape, FAR_LARGER if self.model.is_segmenter else LARGER)
        if size is None or self.trained_on is None:
            return [View(1.0, shape, tiles.layout(shape, size))]
        usual, largest = self.trained_on
        whole = max(usual) / max(shape)
        if self.model.is_segmenter:  # its confidence grows with an object's size, so it is no guide
            return [self._view(shape, whole if self._knows_scenes(usual, largest) else 1.0)]
        halvings = range(math.floor(-math.log2(whole * LEAST_STEP)), -1, -1)
        return [self._view(shape, scale) for scale in (whole, *(0.5**n for n in halvings))]

    def _view(self, shape: Shape, scale: float) -> View:
        shape = max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)
        size = self._automatic_size(shape, LEAST_STEP) if self.is_automatic else self.size
        return View(scale, shape, tiles.layout(shape, size))

    def _automatic_size(self, shape: Shape, times: float) -> Size | None:
        """The tiles' size, if the image is over `times` the usual one, and larger than any."""
        side, limit = max(shape), max(self.resized_to or UNKNOWN_TILE)
        if 'image_sizes' not in self.model.cfg and side <= limit:
            return None  # without a look at the data set
        if self.trained_on:
            usual, largest = self.trained_on
            if side <= max(times * max(usual), largest):
                return None
            short, long = sorted(max(length, SMALLEST_TILE) for length in usual)
            return (long, short) if shape[1] >= shape[0] else (short, long)
        if side <= FAR_LARGER * limit:
            return None
        if self.resized_to is None:
            return UNKNOWN_TILE
        log.once(
            logging.WARNING,
            f'Large images are shrunk to {limit} px, as the config asks, since the size of the '
            'training images is not known. If small objects are missed, give that size as --tile '
            '(in Python, tile=)',
        )
        return None

    def _knows_scenes(self, usual: Size, largest: int) -> bool:
        """True if the model was trained on whole images resized to one size, and not on crops."""
        if self.resized_to is None:
            return False
        zoom = min(max(self.resized_to) / max(usual), min(self.resized_to) / min(usual))
        width, height = (int(side * zoom + 0.5) for side in usual)  # as mmcv's Resize
        if min(usual) == largest <= width:  # equal squares, never shrunk, were cut from larger ones
            return False
        steps = dicts_in(self.model.cfg.get('train_dataloader'))
        crops = [np.resize(x['crop_size'], 2) for x in steps if type_name(x) == 'RandomCrop']
        return all(np.minimum(crop, (height, width)).prod() > width * height / 2 for crop in crops)

    @functools.cached_property
    def trained_on(self) -> tuple[Size, int] | None:
        """The usual size of a training image, and the longest side of any."""
        if recorded := self.model.cfg.get('image_sizes'):
            return tuple(recorded['median']), max(recorded['largest'])
        # For a config that records no sizes. The validation set stands in, being quicker to open.
        paths = self.model.image_paths('val', SAMPLED_IMAGES)
        try:
            sizes = np.array([self.model.reader.load(path).shape[1::-1] for path in paths])
        except UsageError:  # no fault of the image that is being predicted
            return None
        if not len(sizes):
            return None
        width, height = sizes[np.argsort(sizes.prod(1))[len(sizes) // 2]].tolist()
        return (width, height), int(sizes.max())
