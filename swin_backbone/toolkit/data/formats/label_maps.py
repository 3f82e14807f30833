"""Folders of images, with a picture of class numbers for each."""

from __future__ import annotations

from ....errors import UsageError
from ..folders import folded
from ..labels import Data, Item, Notes
from ..tree import MASK_ENDINGS, Tree
from .text import lines_of
from .voc import listed

_NAME_FILES = ('classes.txt', 'class_names.txt')


def read(tree: Tree) -> Data | None:
    files = tree.masks
    if not (pairs := tree.pair(files, MASK_ENDINGS)):
        return None
    splits = listed(tree, 'ImageSets/Segmentation', pairs, 'SegmentationClass/{}.png')
    data = Data(tree.root, 'masks', {}, [], Notes())
    for split, images in (splits or tree.by_split(tree.neighbours(pairs))).items():
        if bare := [image for image in images if image not in pairs]:
            raise UsageError(f'the image {bare[0]} has no mask ({len(bare)} of {split} have none)')
        data.splits[split] = [Item(image, pairs[image], mask=pairs[image]) for image in images]
    names = [file for file in tree.files if folded(file.name) in _NAME_FILES]
    data.classes = lines_of(names[0]) if names else []
    tree.count_unused(files, pairs, {item.path for item in data.items}, data.notes)
    return data
