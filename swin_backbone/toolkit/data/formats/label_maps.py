"""Folders of images, with a picture of class numbers for each."""

from __future__ import annotations

from ....errors import UsageError
from ..folders import folded
from ..labels import Data
from ..tree import MASK_ENDINGS, Tree
from .text import lines_of
from .voc import listed

_NAME_FILES = ('classes.txt', 'class_names.txt')


def read(tree: Tree) -> Data | None:
    if not (pairs := tree.pair(tree.masks, MASK_ENDINGS)):
        return None
    splits = listed(tree, 'Segmentation', pairs, 'SegmentationClass/{}.png')
    splits = splits or tree.by_split(tree.neighbours(pairs))
    if bare := [image for images in splits.values() for image in images if image not in pairs]:
        raise UsageError(f'the image {bare[0]} has no mask ({len(bare)} have none)')
    data = tree.collect('masks', tree.masks, pairs, splits)
    for item in data.items:
        item.mask = item.source
    names = [file for file in tree.files if folded(file.name) in _NAME_FILES]
    data.classes = lines_of(names[0]) if names else []
    return data
