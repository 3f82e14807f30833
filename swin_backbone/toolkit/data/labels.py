"""The one form that every format of labels is read into."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .outlines import Outline

TASKS = ('instances', 'boxes', 'semantic')
UNSURE = '__ignore__'  # labelme's name for pixels that are neither learned nor scored


@dataclass
class Shape:
    """One labelled object."""

    name: str
    box: tuple[float, ...] | None  # x, y, width, height
    outline: Outline = None
    area: float = 0
    is_crowd: bool = False
    extra: dict[str, object] | None = None  # fields that only the user's own code reads


@dataclass
class Item:
    """One image and its labels."""

    path: Path
    source: Path  # the file that labels it
    shapes: list[Shape] = field(default_factory=list)
    stated_size: tuple[int, int] = (0, 0)  # width and height; 0 where the labels do not say
    is_relative: bool = False  # whether coordinates are fractions of the image's sides
    mask: Path | None = None
    id: int | None = None
    extra: dict[str, object] | None = None
    # What decoding finds:
    size: tuple[int, int] = (0, 0)
    samples: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # (N, bands) pixels
    samples_with_alpha: np.ndarray | None = None  # where a band was dropped from those
    checksum: str = ''  # of the file's bytes
    is_stock_image: bool = True  # whether the toolboxes' own loaders read the files rightly
    is_stock_mask: bool = True
    mask_values: frozenset[int] = frozenset()
    mask_checksum: int = 0
    mask_colours: Sequence[str] = ()  # '#rrggbb' for each value in the file, unless it is grey
    mask_numbers: np.ndarray | None = None  # (256,) what those values become, where colours decide

    def class_names(self) -> set[str]:
        return {shape.name for shape in self.shapes if not shape.is_crowd}


@dataclass
class Notes:
    """Whatever is left out or doubtful: how often, and where first."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, object] = field(default_factory=dict)

    def add(self, reason: str, where: object, count: int = 1) -> None:
        if count > 0:
            self.counts[reason] += count
            self.first.setdefault(reason, where)


@dataclass
class Data:
    """A data set. The measurements are of its first split, which in training is `train`."""

    path: Path
    format: str
    splits: dict[str, list[Item]]
    classes: list[str]
    notes: Notes
    task: str = 'boxes'
    other_tasks: list[str] = field(default_factory=list)
    folders: dict[str, Path] = field(default_factory=dict)  # that a split's file names start from
    held_out_from: str | None = None  # for each --data, a digest of the names that gave `val`
    copies: Counter[str] = field(default_factory=Counter)  # of training images, in each other split
    mask_lookup: np.ndarray | None = None  # (256,) the class of each value in the masks
    colours: dict[str, str] = field(default_factory=dict)  # the class of each colour in the masks

    @property
    def items(self) -> list[Item]:
        return [item for items in self.splits.values() for item in items]

    @property
    def measured(self) -> list[Item]:
        return next(iter(self.splits.values()))

    @property
    def image_sizes(self) -> np.ndarray:
        return np.array([item.size for item in self.measured])

    @property
    def object_sizes(self) -> np.ndarray:
        """The (M, 2) widths and heights of the objects."""
        shapes = (shape for item in self.measured for shape in item.shapes)
        return np.array([s.box[2:] for s in shapes if s.box and not s.is_crowd]).reshape(-1, 2)

    @property
    def object_images(self) -> np.ndarray:
        """The (M,) index of each object's image."""
        counts = [sum(not shape.is_crowd for shape in item.shapes) for item in self.measured]
        return np.repeat(np.arange(len(counts)), counts)
