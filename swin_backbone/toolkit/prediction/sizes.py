"""Which images are tiled, and into tiles of what size.

A model knows objects at the scale of its training images as they were stored. A run on 4000 px
photographs, resized to 800, should see a 4000 px photograph whole; a run on 640 px images should
see it in tiles of 640 px.
"""

from __future__ import annotations

import functools
import logging
from numbers import Integral

import numpy as np

from ... import log
from ...errors import UsageError
from . import tiles
from .model import TrainedModel

Size = tuple[int, int]  # width, height

FAR_LARGER = 2  # times a side of the training images
SMALLEST_TILE = 32
UNKNOWN_TILE = (1024, 1024)  # for a model that never resizes, if its training images are not known
SAMPLED_IMAGES = 16


class Tiling:
    """Lays out the tiles of an image. `tile` is as in `Predictor`."""

    def __init__(self, model: TrainedModel, tile: int | Size | None) -> None:
        self.model, self.is_automatic = model, tile is None
        sides = tuple(tile) if isinstance(tile, (tuple, list)) else (tile or 0, tile or 0)
        is_size = all(isinstance(side, Integral) and side >= SMALLEST_TILE for side in sides)
        if sides != (0, 0) and not (is_size and len(sides) == 2):
            raise UsageError(
                f'a tile is a side, or a width and a height, of at least {SMALLEST_TILE} px, '
                f'or 0 for no tiles; got {tile}'
            )
        self.size = (sides[0], sides[1]) if is_size else None
        scales = [step['scale'] for step in model.steps if step.get('scale')]
        self.resized_to = int(np.max(scales[0])) if scales else None  # the longer side

    def __call__(self, shape: tuple[int, int]) -> list[tiles.Tile]:
        """The tiles of an image of this (height, width). There is one if it is taken whole."""
        return tiles.layout(shape, self._automatic_size(shape) if self.is_automatic else self.size)

    def _automatic_size(self, shape: tuple[int, int]) -> Size | None:
        side = max(shape)
        is_recorded = 'image_sizes' in self.model.cfg
        if not is_recorded and side <= (self.resized_to or UNKNOWN_TILE[0]):
            return None  # without a look at the data set
        if self.trained_on:
            usual, largest = self.trained_on
            if side <= max(FAR_LARGER * max(usual), largest):
                return None
            short, long = sorted(max(length, SMALLEST_TILE) for length in usual)
            return (long, short) if shape[1] >= shape[0] else (short, long)
        if self.resized_to is None:
            return UNKNOWN_TILE if side > FAR_LARGER * UNKNOWN_TILE[0] else None
        if side > FAR_LARGER * self.resized_to:
            log.once(
                logging.WARNING,
                f'Large images are shrunk to {self.resized_to} px, as the config asks, since the '
                'size of the training images is not known. If small objects are missed, give that '
                'size as --tile (in Python, tile=)',
            )
        return None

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
