"""The frozen values that every format of labels is read into. To change one, make a new one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from .notes import Note, Notes
from .outlines import Outline, Size

TASKS = ('instances', 'boxes', 'semantic')  # the first that the labels allow is the default
IGNORE_INDEX = 255  # in a mask, the value of pixels that are neither learned nor evaluated
IGNORE_LABEL = '__ignore__'  # labelme's name for such pixels
IDENTITY = bytes(range(256))  # the lookup table that changes no value


class Instance(NamedTuple):
    """One labelled object."""

    name: str  # of its class
    box: tuple[float, ...] | None  # x, y, width, height
    outline: Outline = None
    area: float = 0
    is_crowd: bool = False
    extra: Mapping[str, object] | None = None  # fields that only the user's own code reads


@dataclass(frozen=True)
class Mask:
    """A file with a class for each pixel. All but `path` and `lookup` are found by the scan."""

    path: Path
    stored_values: frozenset[int] = frozenset()
    colours: Sequence[str] = ()  # '#rrggbb' for each stored value; empty if the file is grey
    checksum: int = 0  # of the stored values
    is_plain: bool = True  # whether mmseg's own loader reads those same values
    solid_values: frozenset[int] = frozenset()  # those that fill areas, unlike a soft edge
    no_data: float | None = None  # as a GeoTIFF declares it. It is not among the stored values
    lookup: bytes | None = None  # the class number of each stored value; None if they are equal

    @property
    def values(self) -> frozenset[int]:
        """The class numbers that occur in the mask."""
        return frozenset((self.lookup or IDENTITY)[value] for value in self.stored_values)

    def renumbered(self, table: bytes) -> Mask:
        """Return the mask with each class number `n` changed to `table[n]`."""
        return replace(self, lookup=(self.lookup or IDENTITY).translate(table))


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """One image file and its labels: objects, or a mask."""

    path: Path
    label_file: Path
    instances: tuple[Instance, ...] = ()
    mask: Mask | None = None
    declared_size: Size = (0, 0)  # as the label file gives it; 0 where it does not
    is_normalised: bool = False  # whether coordinates are fractions of the image's sides
    id: int | None = None  # COCO's
    extra: Mapping[str, object] | None = None
    # What the scan finds:
    size: Size = (0, 0)
    checksum: str = ''  # of the file's bytes
    # (N, bands) pixels. N is 0 for an 8-bit image from the cache: see `with_samples`.
    samples: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    samples_with_alpha: np.ndarray | None = None  # the same, if a band was dropped as alpha
    is_plain: bool = True  # whether mmcv's own loader reads the same pixels

    @property
    def single_instances(self) -> list[Instance]:
        """The objects that are learned and evaluated: all but the crowds."""
        return [instance for instance in self.instances if not instance.is_crowd]

    @property
    def has_labels(self) -> bool:
        return bool(self.instances or self.mask)


@dataclass(frozen=True, eq=False)
class Data:
    """A data set. Its lists become tuples, and its dicts read-only views of copies."""

    path: Path
    format: str  # for the user to read
    splits: Mapping[str, Sequence[LabelledImage]]
    classes: Sequence[str] = ()
    notes: Sequence[Note] = ()
    task: str = 'boxes'
    other_tasks: Sequence[str] = ()  # that the labels allow too
    folders: Mapping[str, Path] = field(default_factory=dict)  # where each split's names start
    held_out_from: str | None = None  # for each --data, a digest of the names that gave `val`
    copies: Mapping[str, int] = field(default_factory=dict)  # of training images, in each split
    colour_names: Mapping[str, str] = field(default_factory=dict)  # each mask colour's class
    unused: Sequence[str] = ()  # the files and fields that could be labels, but are not read
    obeyed_flags: Sequence[str] = ()  # those of `LabelFlags` that had a part in the reading

    def __post_init__(self) -> None:
        splits = {name: tuple(images) for name, images in self.splits.items()}
        object.__setattr__(self, 'splits', MappingProxyType(splits))
        for name in ('folders', 'copies', 'colour_names'):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))
        for name in ('classes', 'notes', 'other_tasks', 'unused', 'obeyed_flags'):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @cached_property
    def images(self) -> tuple[LabelledImage, ...]:
        """The images of all splits."""
        return tuple(image for images in self.splits.values() for image in images)

    @property
    def main_split(self) -> Sequence[LabelledImage]:
        """The images that the command works on: `train`, or else those that `test` evaluates."""
        return next(iter(self.splits.values()))

    @property
    def masks(self) -> list[Mask]:
        return [image.mask for image in self.images if image.mask]

    @property
    def has_masks(self) -> bool:
        return self.images[0].mask is not None

    @cached_property
    def has_outlines(self) -> bool:
        return any(instance.outline for image in self.images for instance in image.instances)

    def classes_in(self, image: LabelledImage) -> set[str]:
        """Return the classes that occur in an image."""
        if image.mask:
            return {self.classes[n] for n in image.mask.values if n < len(self.classes)}
        names = {instance.name for instance in image.single_instances}
        if self.task == 'semantic' and self.has_outlines:  # they are painted on the background
            names.add(self.classes[0])
        return names

    def map_images(self, change: Callable[[LabelledImage], LabelledImage]) -> Data:
        """Return the data with `change(image)` in place of each image, in the order of `images`."""
        splits = {name: [*map(change, images)] for name, images in self.splits.items()}
        return replace(self, splits=splits)

    def map_masks(self, change: Callable[[Mask], Mask]) -> Data:
        """Return the data with `change(mask)` in place of each mask."""
        return self.map_images(lambda image: replace(image, mask=image.mask and change(image.mask)))

    def with_notes(self, notes: Iterable[Note]) -> Data:
        """Return the data with these notes added to its own."""
        return replace(self, notes=tuple(Notes([*self.notes, *notes])))


def labels_path(images: Sequence[LabelledImage]) -> Path:
    """Return, for a message, the images' one label file, or else the folder of the first."""
    first, last = images[0].label_file, images[-1].label_file
    return first if first == last else first.parent
