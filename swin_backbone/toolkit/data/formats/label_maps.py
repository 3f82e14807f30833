"""Reading folders of images that each have a mask: a picture of class numbers."""

from __future__ import annotations

from dataclasses import replace

from ....errors import UsageError
from ..file_tree import MASK_ENDINGS, FileTree
from ..labels import Data, Mask
from .class_names import MASK_CLASS_FILES, read_class_names, read_colour_names
from .voc import listed_splits


def read(tree: FileTree) -> Data | None:
    """Return the images with their masks, which are not opened. None if no image has one."""
    masks = tree.match_labels(tree.masks, MASK_ENDINGS)
    if not masks:
        return None
    splits = listed_splits(tree, 'Segmentation', masks, 'SegmentationClass/{}.png')
    if not splits:
        splits = tree.splits_by_folder(masks, with_unlabelled=True)
    without_mask = [image for images in splits.values() for image in images if image not in masks]
    if without_mask:
        raise UsageError(f'the image {without_mask[0]} has no mask ({len(without_mask)} have none)')

    data = tree.unparsed_data('masks', tree.masks, masks, splits)
    data = data.map_images(lambda image: replace(image, mask=Mask(image.label_file)))
    names = read_class_names(tree, MASK_CLASS_FILES)
    count = min(max(names, default=-1) + 1, 256)
    classes = [names.get(number, f'class_{number}') for number in range(count)]
    return replace(data, classes=classes, colour_names=read_colour_names(tree))
