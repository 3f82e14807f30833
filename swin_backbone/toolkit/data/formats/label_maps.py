"""Reading folders of images that each have a mask: a picture of class numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....errors import UsageError
from ...iterables import unique
from ..file_tree import FileTree
from ..labels import IGNORE_INDEX, Data, Mask
from ..mask_colours import GREYS
from ..pairing import Pairing
from ..split_lists import splits_of
from .class_names import MASK_CLASS_FILES, read_class_names, read_colour_names
from .numbered_objects import with_objects
from .voc import listed_splits

_IGNORE_NAMES = ('ignore', 'ignored', 'void', 'unlabeled', 'unlabelled')


def read(tree: FileTree, pairing: Pairing, classes: Sequence[str]) -> Data | None:
    """Return the images with their masks, which are not opened. None if no image has one.

    Args:
        classes: If there is one besides the background, it names objects that the masks number.
    """
    masks = pairing.match(tree.masks)
    if not masks:
        return None
    for image, mask in masks.items():
        if not tree.masks[mask].is_named_so and not pairing.obeyed_names:
            raise UsageError(
                f'{mask} looks like a mask of {image.name}, but its name does not say so. If such '
                f'files are the labels, give --labels {pairing.name_of(mask)}'
            )
    splits = listed_splits(tree, 'Segmentation', masks, 'SegmentationClass/{}.png')
    if not splits:
        splits = splits_of(tree, masks, with_unlabelled=True)
    without_mask = [image for images in splits.values() for image in images if image not in masks]
    if without_mask:
        raise UsageError(f'the image {without_mask[0]} has no mask ({len(without_mask)} have none)')

    example = next(iter(masks.values()))
    format = f'masks such as {example.relative_to(tree.root).as_posix()}'
    endings = {tree.masks[mask].ending for mask in masks.values()}
    own_set = [mask for mask, found in tree.masks.items() if found.ending in endings]
    data = tree.unparsed_data(format, own_set, masks, splits)
    if tree.flags.mask_values:
        data = replace(data, obeyed_flags=[f'--mask-values {tree.flags.mask_values}'])
    if tree.flags.mask_values == 'objects':
        has_one_name = len(classes) == 1 or (len(classes) == 2 and 'back' in classes[0].lower())
        return with_objects(data, classes[-1] if has_one_name else 'object')
    return _with_names(data.map_images(lambda one: replace(one, mask=Mask(one.label_file))), tree)


def _with_names(data: Data, tree: FileTree) -> Data:
    names = read_class_names(tree, MASK_CLASS_FILES)
    if names.get(IGNORE_INDEX, '').strip('_').lower() in _IGNORE_NAMES:
        del names[IGNORE_INDEX]
    if max(names, default=0) == IGNORE_INDEX and len(names) <= IGNORE_INDEX:  # such as 0, 128, 255
        greys = {GREYS[value]: name for value, name in names.items()}
        return replace(data, classes=unique(names.values()), colour_names=greys)
    count = min(max(names, default=-1) + 1, 256)
    classes = [names.get(number, f'class_{number}') for number in range(count)]
    return replace(data, classes=classes, colour_names=read_colour_names(tree))
