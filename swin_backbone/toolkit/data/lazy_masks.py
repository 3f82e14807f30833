"""Objects' masks that are drawn only once the crop is known. Saved configs name this module."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import mmcv
import numpy as np
from mmdet.datasets import transforms
from mmdet.structures.mask import BitmapMasks

from . import outlines
from .outlines import Outline, Size


class LoadAnnotations(transforms.LoadAnnotations):
    """Loads `LazyMasks`, where mmdet's draws each object on a bitmap of the whole image."""

    def __init__(self, with_mask: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.with_outlines = with_mask

    def transform(self, results: dict) -> dict:
        results = super().transform(results)
        if self.with_outlines:
            height, width = results['ori_shape']
            instance_outlines = [instance['mask'] for instance in results.get('instances', ())]
            results['gt_masks'] = LazyMasks(instance_outlines, (width, height), height, width)
        return results


class LazyMasks(BitmapMasks):
    """Outlines in an image of `size`, seen at `height` x `width`. Any other use draws them all."""

    def __init__(self, outlines: list[Outline], size: Size, height: int, width: int) -> None:
        self.outlines, self.size, self.height, self.width = outlines, size, height, width

    @cached_property
    def masks(self) -> np.ndarray:
        return self._draw(0, 0, self.width, self.height)

    @property
    def _is_drawn(self) -> bool:
        return 'masks' in vars(self)  # and then a transform may have changed the bitmaps

    def __len__(self) -> int:
        return len(self.masks if self._is_drawn else self.outlines)

    def __getitem__(self, index: Any) -> BitmapMasks:
        if self._is_drawn:
            return super().__getitem__(index)
        kept = [self.outlines[i] for i in np.atleast_1d(np.arange(len(self))[index])]
        return LazyMasks(kept, self.size, self.height, self.width)

    def rescale(self, scale: Any, interpolation: str = 'nearest') -> BitmapMasks:
        return self.resize(mmcv.rescale_size((self.width, self.height), scale)[::-1], interpolation)

    def resize(self, out_shape: Any, interpolation: str = 'nearest') -> BitmapMasks:
        if self._is_drawn:
            return super().resize(out_shape, interpolation)
        return LazyMasks(self.outlines, self.size, *out_shape)

    def crop(self, bbox: np.ndarray) -> BitmapMasks:
        left, top, right, bottom = np.clip(bbox, 0, (self.width, self.height) * 2).tolist()
        if self._is_drawn or right <= left or bottom <= top:
            return super().crop(bbox)
        return BitmapMasks(self._draw(left, top, right, bottom), bottom - top, right - left)

    @classmethod
    def cat(cls, masks: Any) -> BitmapMasks:
        return BitmapMasks.cat(masks)

    def _draw(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        """Return (N, h, w) bitmaps of a window. A pixel is set if its object covers half of it.

        If an object fills no pixel, half of its highest coverage is enough, so that none vanishes.
        """
        drawn = np.zeros((len(self), bottom - top, right - left), np.uint8)
        for bitmap, outline in zip(drawn, self.outlines):
            x, y, w, h = map(int, outlines.bounds(outline, self.size))
            if w == 0 or h == 0:
                continue
            pixels = outlines.decode(outline, self.size)[y : y + h, x : x + w]
            coverage, y = _resample_rows(pixels, y, self.size[1] / self.height)
            coverage, x = _resample_rows(coverage.T, x, self.size[0] / self.width)
            rows, columns = np.nonzero(coverage.T >= coverage.max() / 2)
            rows, columns = rows + y - top, columns + x - left
            inside = (rows >= 0) & (rows < bottom - top) & (columns >= 0) & (columns < right - left)
            bitmap[rows[inside], columns[inside]] = 1
        return drawn


def _resample_rows(rows: np.ndarray, start: int, cell: float) -> tuple[np.ndarray, int]:
    """Average rows that begin at `start` over cells of `cell` rows. Also returns the first cell."""
    first, last = int(start / cell), int(np.ceil((start + len(rows)) / cell))
    edges = np.clip(np.arange(first, last + 1) * cell - start, 0, len(rows))
    edge_rows = np.minimum(edges.astype(int), len(rows) - 1)
    past_edges = (edge_rows + 1 - edges)[:, None] * rows[edge_rows]
    sums_to_edges = np.cumsum(rows, 0, np.float32)[edge_rows] - past_edges
    return np.diff(sums_to_edges, axis=0) / cell, first
