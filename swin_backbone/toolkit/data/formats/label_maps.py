"""Folders of images, with a picture of class numbers for each."""

from __future__ import annotations

from ....errors import UsageError
from ..file_tree import MASK_ENDINGS, Tree
from ..labels import Data
from .class_names import FOR_MASKS, class_colours, class_names
from .voc import listed


def read(tree: Tree) -> Data | None:
    if not (pairs := tree.pair(tree.masks, MASK_ENDINGS)):
        return None
    splits = listed(tree, 'Segmentation', pairs, 'SegmentationClass/{}.png')
    splits = splits or tree.by_split(pairs, with_unlabelled=True)
    if bare := [image for images in splits.values() for image in images if image not in pairs]:
        raise UsageError(f'the image {bare[0]} has no mask ({len(bare)} have none)')
    data = tree.collect('masks', tree.masks, pairs, splits)
    for item in data.items:
        item.mask = item.source
    names, data.colours = class_names(tree, FOR_MASKS), class_colours(tree)
    data.classes = [names.get(n, f'class_{n}') for n in range(min(max(names, default=-1) + 1, 256))]
    return data
