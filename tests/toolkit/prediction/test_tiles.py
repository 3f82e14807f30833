"""Merging, with a perfect detector in place of a model, so that every error is the merge's."""

import numpy as np
import pytest
from pycocotools import mask as coco

from swin_backbone.toolkit.prediction import Prediction, tiles
from swin_backbone.toolkit.prediction.results import Masks, Patch, encode_rle


def seen(masks, labels, tile):
    """Every part of an object that lies in the tile."""
    x1, y1, x2, y2 = tile
    visible = masks[:, y1:y2, x1:x2].any((1, 2))
    patches = [Patch.of(mask[y1:y2, x1:x2]) for mask in masks[visible]]
    boxes = np.array([patch.box for patch in patches], np.float32).reshape(-1, 4)
    scores, shape = np.linspace(1, 0.5, len(masks), dtype=np.float32)[visible], (y2 - y1, x2 - x1)
    return Prediction(('a', 'b'), shape, boxes, scores, labels[visible], Masks(patches, shape))


@pytest.mark.parametrize('seed', range(10))
def test_objects_of_any_size_come_back_whole_and_once(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(150, 400, 2))
    masks = np.zeros((40, *shape), bool)
    masks[0, 20:-30, 10:-10] = True  # larger than any tile, and under the others
    for mask in masks[1:]:
        (y, x), (height, width) = (
            random.integers(0, np.subtract(shape, 8)),
            random.integers(8, 50, 2),
        )
        if not masks[1:, y : y + height, x : x + width].any():
            mask[y : y + height, x : x + width] = True
    masks = masks[masks.any((1, 2))]
    labels = np.minimum(np.arange(len(masks)), 1)

    layout = tiles.layout(shape, tuple(random.integers(64, 120, 2)))
    merged = tiles.merge((seen(masks, labels, tile) for tile in layout), layout, shape)
    assert merged.boxes.tolist() == [list(Patch.of(mask).box) for mask in masks]
    assert np.array_equal(merged.labels, labels) and np.array_equal(merged.masks, masks)


def test_each_pixel_is_labelled_by_a_tile_that_saw_its_surroundings():
    right = np.random.default_rng(0).integers(0, 9, (211, 333), np.uint8)
    layout, parts = tiles.layout(right.shape, (64, 48)), []
    for x1, y1, x2, y2 in layout:
        labels = np.pad(right[y1 + 5 : y2 - 5, x1 + 5 : x2 - 5], 5, constant_values=99)
        parts.append(Prediction((), labels.shape, label_map=labels))
    merged = tiles.merge(parts, layout, right.shape)
    assert np.array_equal(merged.label_map[5:-5, 5:-5], right[5:-5, 5:-5])


@pytest.mark.parametrize('share', [0, 0.02, 0.5, 0.98, 1])
def test_masks_are_encoded_as_pycocotools_does(share):
    random = np.random.default_rng(0)
    for _ in range(30):
        mask = random.random(random.integers(1, 12, 2)) < share
        right = coco.encode(np.asfortranarray(mask))
        assert encode_rle(Patch.of(mask), mask.shape) == dict(
            right, counts=right['counts'].decode()
        )
