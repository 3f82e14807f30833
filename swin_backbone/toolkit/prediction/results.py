"""`Prediction`: what a model gives for one image."""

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

    def resized(self, factors: np.ndarray) -> Patch:
        """Return the patch in an image that is (x, y) times as large, with a smooth outline."""
        left, top, right, bottom = np.rint(np.tile(factors, 2) * self.box).astype(int).tolist()
        if left == right or top == bottom:
            return Patch(0, 0, np.zeros((0, 0), bool))
        coverage = cv2.resize(self.pixels.astype(np.uint8) * 255, (right - left, bottom - top))
        return Patch.of(coverage > 127).moved(left, top)

    @property
    def box(self) -> tuple[int, int, int, int]:
        height, width = self.pixels.shape
        return self.left, self.top, self.left + width, self.top + height

    def paste(self, mask: np.ndarray) -> np.ndarray:
        """Set the patch's pixels in the whole image's `mask`, and return that."""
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
    """A model's objects or label map for one image, in its pixels. The highest score is first.

    Args:
        classes: The model's class names, which labels index.
        shape: The image's (height, width).
        boxes: (N, 4): x1, y1, x2, y2.
        scores, labels: (N,).
        masks: N arrays (H, W) of bool, or None if the model has no masks.
        label_map: (H, W), a segmenter's label for each pixel, or None.
        scale: What the image was resized by before the config's own pipeline: 0.25 if its
            objects seemed four times as large as those in the training images.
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
    """Return the prediction in a toolbox's data sample, with the objects above `threshold`."""
    prediction = Prediction(classes, shape)
    if 'pred_panoptic_seg' in sample:  # instance * 1000 + class; one past the classes is no class
        ids = sample.pred_panoptic_seg.sem_seg[0].cpu().numpy()
        prediction.label_map = (ids % 1000).astype(np.uint16)
    elif 'pred_sem_seg' in sample:
        (labels,) = sample.pred_sem_seg.values()
        prediction.label_map = labels[0].cpu().numpy().astype(np.min_scalar_type(len(classes) - 1))
    if 'pred_instances' not in sample:
        return prediction

    objects = sample.pred_instances
    scores = objects.scores.float().cpu().numpy()
    order = np.argsort(-scores, kind='stable')[: np.count_nonzero(scores > threshold)]
    prediction.scores, prediction.labels = scores[order], objects.labels.long().cpu().numpy()[order]
    patches = []
    if 'masks' in objects:
        patches = [Patch.of(objects.masks[i].cpu().numpy()) for i in order]
        prediction.masks = Masks(patches, shape)
    if 'bboxes' in objects and objects.bboxes.any():
        prediction.boxes = objects.bboxes.float().cpu().numpy()[order]
    else:  # SOLO and its like leave their boxes zero
        prediction.boxes = np.zeros((len(order), 4), np.float32)
        for i, patch in enumerate(patches):
            prediction.boxes[i] = patch.box
    return prediction


def resized(prediction: Prediction, shape: tuple[int, int]) -> Prediction:
    """Return the prediction in the pixels of the same image at another (height, width)."""
    if shape == prediction.shape:
        return prediction
    factors = np.divide(shape, prediction.shape)[::-1]
    boxes = np.minimum(prediction.boxes * np.tile(factors, 2), shape[::-1] * 2).astype(np.float32)
    prediction = replace(prediction, shape=shape, boxes=boxes)
    if prediction.masks is not None:
        prediction.masks = Masks(
            [patch.resized(factors) for patch in prediction.masks.patches], shape
        )
    if prediction.label_map is not None:
        method = cv2.INTER_NEAREST_EXACT
        prediction.label_map = cv2.resize(prediction.label_map, shape[::-1], interpolation=method)
    return prediction


def encode_rle(patch: Patch, shape: tuple[int, int]) -> dict:
    """Return COCO's RLE of the whole image's mask, in a time that depends only on the patch."""
    from pycocotools.mask import frPyObjects

    height, width = shape
    columns, rows = np.nonzero(np.diff(np.pad(patch.pixels.T, ((0, 0), (1, 1)))))
    changes = (columns + patch.left) * height + rows + patch.top
    # A run that ends a column and one that starts the next are one run.
    positions, times = np.unique(changes, return_counts=True)
    positions = positions[(times == 1) & (positions < height * width)]
    counts = np.diff([0, *positions, height * width]).tolist()
    rle = frPyObjects(dict(size=[height, width], counts=counts), height, width)
    return dict(size=[height, width], counts=rle['counts'].decode())
