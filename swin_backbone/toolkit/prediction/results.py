"""What a model found in one image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from mmengine.structures import BaseDataElement
from numpy.typing import DTypeLike


class Patch(NamedTuple):
    """A mask, cut down to the rectangle that holds it."""

    left: int
    top: int
    pixels: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray) -> Patch:
        x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
        return cls(x, y, mask[y : y + height, x : x + width].astype(bool))

    def moved(self, right: int, down: int) -> Patch:
        return Patch(self.left + right, self.top + down, self.pixels)

    def zoomed(self, zoom: np.ndarray) -> Patch:
        """The patch in an image that is `zoom` (x, y) times as large, with a smooth outline."""
        left, top, right, bottom = np.rint(np.tile(zoom, 2) * self.box).astype(int).tolist()
        if left == right or top == bottom:
            return Patch(0, 0, np.zeros((0, 0), bool))
        shares = cv2.resize(self.pixels.astype(np.uint8) * 255, (right - left, bottom - top))
        return Patch.of(shares > 127).moved(left, top)

    @property
    def box(self) -> tuple[int, int, int, int]:
        height, width = self.pixels.shape
        return self.left, self.top, self.left + width, self.top + height

    def paste(self, mask: np.ndarray) -> np.ndarray:
        left, top, right, bottom = self.box
        mask[top:bottom, left:right] |= self.pixels
        return mask


class Masks(Sequence):
    """`masks[i]` is (H, W) bool, made on demand: a thousand masks of 24 megapixels are 24 GB."""

    def __init__(self, patches: Sequence[Patch], shape: tuple[int, int]) -> None:
        self.patches, self._shape = list(patches), shape

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, (int, np.integer)):
            return self.patches[index].paste(np.zeros(self._shape, bool))
        return Masks([self.patches[i] for i in np.arange(len(self))[index]], self._shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        masks = np.zeros((len(self), *self._shape), bool)
        for patch, mask in zip(self.patches, masks):
            patch.paste(mask)
        return masks.astype(dtype or bool, copy=False)

    def __repr__(self) -> str:
        return f'<{len(self)} masks of shape {self._shape}>'


@dataclass(eq=False)
class Prediction:
    """What a model found in one image, in that image's pixels. The surest object comes first.

    Args:
        classes: The model's class names, which labels index.
        shape: The image's (height, width).
        boxes: (N, 4): x1, y1, x2, y2.
        scores, labels: (N,).
        masks: N arrays (H, W) of bool, or None if the model has no masks.
        label_map: (H, W), a segmenter's label for each pixel, or None.
        scale: What the image was resized by before the config's own steps: 0.25 if it was taken
            to show its objects four times as large as the training images do.
        tiles: How many tiles it was then cut into.
    """

    classes: tuple[str, ...]
    shape: tuple[int, int]
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    masks: Masks | None = None
    label_map: np.ndarray | None = None
    scale: float = 1.0
    tiles: int = 1

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]


def from_sample(
    sample: BaseDataElement, classes: tuple[str, ...], shape: tuple[int, int], threshold: float
) -> Prediction:
    """The prediction in mmdet's or mmseg's data sample, with the objects above `threshold`."""
    found = Prediction(classes, shape)
    if 'pred_panoptic_seg' in sample:  # instance * 1000 + class; one past the classes is no class
        ids = sample.pred_panoptic_seg.sem_seg[0].cpu().numpy()
        found.label_map = (ids % 1000).astype(np.uint16)
    elif 'pred_sem_seg' in sample:
        (labels,) = sample.pred_sem_seg.values()
        found.label_map = labels[0].cpu().numpy().astype(np.min_scalar_type(len(classes) - 1))
    if 'pred_instances' not in sample:
        return found

    objects = sample.pred_instances
    scores = objects.scores.float().cpu().numpy()
    order = np.argsort(-scores, kind='stable')[: np.count_nonzero(scores > threshold)]
    found.scores, found.labels = scores[order], objects.labels.long().cpu().numpy()[order]
    patches = []
    if 'masks' in objects:
        patches = [Patch.of(objects.masks[i].cpu().numpy()) for i in order]
        found.masks = Masks(patches, shape)
    if 'bboxes' in objects and objects.bboxes.any():
        found.boxes = objects.bboxes.float().cpu().numpy()[order]
    elif len(order):  # SOLO and its like leave their boxes zero
        found.boxes = np.array([p.box for p in patches] or [(0,) * 4] * len(order), np.float32)
    return found


def resized(found: Prediction, shape: tuple[int, int]) -> Prediction:
    """The prediction in the pixels of the same image at another (height, width)."""
    if shape == found.shape:
        return found
    zoom = np.divide(shape, found.shape)[::-1]
    boxes = np.minimum(found.boxes * np.tile(zoom, 2), shape[::-1] * 2).astype(np.float32)
    found = replace(found, shape=shape, boxes=boxes)
    if found.masks is not None:
        found.masks = Masks([patch.zoomed(zoom) for patch in found.masks.patches], shape)
    if found.label_map is not None:
        method = cv2.INTER_NEAREST_EXACT
        found.label_map = cv2.resize(found.label_map, shape[::-1], interpolation=method)
    return found


def encode(patch: Patch, shape: tuple[int, int]) -> dict:
    """COCO's RLE of the whole image's mask, in time that follows the patch alone."""
    from pycocotools.mask import frPyObjects

    height, width = shape
    columns, rows = np.nonzero(np.diff(np.pad(patch.pixels.T, ((0, 0), (1, 1)))))
    changes = (columns + patch.left) * height + rows + patch.top
    # A run that ends a column and one that starts the next are one run.
    places, times = np.unique(changes, return_counts=True)
    places = places[(times == 1) & (places < height * width)]
    counts = np.diff([0, *places, height * width]).tolist()
    rle = frPyObjects(dict(size=[height, width], counts=counts), height, width)
    return dict(size=[height, width], counts=rle['counts'].decode())
