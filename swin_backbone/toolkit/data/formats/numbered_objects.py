"""Reading masks in which each value or colour is one object, for `--mask-values objects`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ....errors import UsageError
from .. import outlines
from ..labels import IGNORE_INDEX, Data, Instance, LabelledImage
from ..mask_files import RGB_TO_NUMBER, read_mask
from ..notes import Note
from ..parallel import in_parallel


def with_objects(data: Data, name: str) -> Data:
    """Return the data with objects of the class `name`, from each image's label file."""
    results = in_parallel(lambda image: _read(image, name), data.images, 'Reading masks')
    images = iter(image for image, _ in results)
    reason = 'masks have the value 255 far above their other numbers, so it is no object'
    notes = [Note(reason, image.label_file) for image, has_void in results if has_void]
    data = replace(data, format=f'{data.format}, which number objects', classes=[name])
    return data.map_images(lambda _: next(images)).with_notes(notes)


def _read(image: LabelledImage, name: str) -> tuple[LabelledImage, bool]:
    """Return the image with its objects, and whether its mask has pixels to be ignored."""
    stored = read_mask(image.label_file)
    if stored.is_jpeg:
        raise UsageError(f'{image.label_file} is a JPEG, which does not keep numbers. Use PNG')
    pixels, missing = stored.pixels, stored.missing
    is_colour = pixels.ndim == 3
    if is_colour:
        pixels = pixels @ RGB_TO_NUMBER
    if missing is not None:
        pixels = np.where(missing, 0, pixels)
    numbers = np.unique(pixels[pixels != 0]).tolist()
    has_void = not is_colour and numbers[-1:] == [IGNORE_INDEX] and len(numbers) > 1
    has_void = has_void and numbers[-2] == len(numbers) - 1 < IGNORE_INDEX - 1
    if has_void:
        del numbers[-1]
    size = pixels.shape[1], pixels.shape[0]
    pixels = np.asfortranarray(pixels)  # as RLE runs
    instances = [Instance(name, None, outlines.encode([pixels == n], [], size)) for n in numbers]
    return replace(image, instances=tuple(instances), declared_size=size), has_void
