"""A folder of data: its files, and which label file belongs to which image."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from ...errors import UsageError
from .folders import IMAGE_SUFFIXES, SPLITS, files_in, folded, some, split_named
from .labels import Notes

GENERATED = '.generated'  # marks the folder of what `--data` wrote for a run
LABEL_FOLDERS = ('labels', 'masks', 'annotations', 'anndir', 'segmentationclass', 'mask', 'label')
MASK_ENDINGS = ('_mask', '-mask', '_label', '_gt', '_seg', '_segmentation')
_IMAGE_FOLDERS = ('images', 'imgdir', 'jpegimages', 'image', 'imgs', 'img')
_KINDS = (*LABEL_FOLDERS, *_IMAGE_FOLDERS, 'segmentationobject')
_RUN_FILES = {GENERATED, 'last_checkpoint', 'swin-run.json'}


class Tree:
    def __init__(self, root: Path, any_suffix: bool = False) -> None:
        """`any_suffix` is for a user's own loader, which may read any kind of file."""
        self.root, self.any_suffix = root, any_suffix

    @cached_property
    def files(self) -> list[Path]:
        """Without those of runs that were saved among the data."""
        files = files_in(self.root, skip=lambda names: not _RUN_FILES.isdisjoint(names))
        is_run = any((self.root / name).exists() for name in _RUN_FILES)
        own = {self.root / name for name in (*_RUN_FILES, 'curves.png')} if is_run else ()
        return [file for file in files if file not in own]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def folders_of(self, file: Path) -> tuple[str, ...]:
        return tuple(map(folded, file.parts[len(self.root.parts) : -1]))

    def split_of(self, file: Path) -> str | None:
        return split_named(*self.folders_of(file))

    @cached_property
    def _pictures(self) -> dict[str | None, list[Path]]:
        """By the kind of label folder that they are in. Those under None are the images."""
        pictures = self.with_suffix(*IMAGE_SUFFIXES)
        if self.any_suffix:
            known = (*IMAGE_SUFFIXES, '.txt', '.json', '.xml', '.db', '.ini')
            others = (file for file in self.files if file.suffix.lower() not in known)
            pictures += [file for file in others if self._kind(file) in _IMAGE_FOLDERS]
        stems = {(file.parent, file.stem) for file in pictures}

        def kind(file: Path) -> str | None:
            if (found := self._kind(file)) and found not in _IMAGE_FOLDERS:
                return found
            bare = (file.stem.removesuffix(e) for e in MASK_ENDINGS if file.stem.endswith(e))
            return 'mask' if any((file.parent, stem) in stems for stem in bare) else None

        groups = _grouped((kind(file), file) for file in pictures)
        return groups if None in groups else {None: pictures}

    @property
    def images(self) -> list[Path]:
        return self._pictures[None]

    @property
    def masks(self) -> list[Path]:
        return next(filter(None, map(self._pictures.get, LABEL_FOLDERS)), [])

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        masks = {file for kind, files in self._pictures.items() if kind for file in files}
        return _grouped((folded(file.name), file) for file in self.files if file not in masks)

    def named(self, text: str) -> list[Path]:
        """For a path from another machine: the files that share most of its end."""
        for spelling in (text, unquote(text), unquote(text).partition('?')[0]):
            parts = PurePosixPath(folded(spelling.replace('\\', '/'))).parts
            found = self._by_name.get(parts[-1] if parts else '', [])
            for depth in range(2, len(parts) + 1):
                closer = [
                    f for f in found if tuple(map(folded, f.parts[-depth:])) == parts[-depth:]
                ]
                found = closer or found
            if found:
                return found
        return []

    def pair(self, labels: Iterable[Path], endings: tuple[str, ...] = ()) -> dict[Path, Path]:
        """Image -> label file, by the path without `images`, `labels` and the like.

        Failing that, by a stem that only one image and one label file have. A label file's
        stem may have one of `endings` too.
        """
        by_key = _grouped((self._key(image), image) for image in self.images)
        by_stem = _grouped((folded(image.stem), image) for image in self.images)
        keys = {}
        for label in labels:
            *folders, stem = self._key(label)
            stems = [stem, *(stem.removesuffix(ending) for ending in endings)]
            keys[label] = (*folders, next((s for s in stems if s in by_stem), stem))
        namesakes = _grouped((key[-1], label) for label, key in keys.items())

        pairs: dict[Path, Path] = {}
        for label, key in keys.items():
            images = by_key.get(key, [])
            if not images and len(namesakes[key[-1]]) == 1 == len(by_stem.get(key[-1], ())):
                images = by_stem[key[-1]]
                if len({self.split_of(label), self.split_of(images[0])} - {None}) > 1:
                    continue
            images = [image for image in images if image.stem == label.stem] or images
            if len(images) > 1:
                raise UsageError(f'{label} could label any of {some(images)}. Keep one of them')
            if images and pairs.setdefault(images[0], label) != label:
                raise UsageError(f'{images[0]} has two label files: {pairs[images[0]]} and {label}')
        return pairs

    def by_split(self, images: Iterable[Path]) -> dict[str, list[Path]]:
        """By their folders' names. Without a `train` folder, what is in no split is trained on."""
        groups = _grouped((self.split_of(image), image) for image in images)
        if 'train' not in groups and None in groups:
            groups['train'] = groups[None]
        return {split: groups[split] for split in SPLITS if split in groups}

    def neighbours(self, pairs: dict[Path, Path]) -> list[Path]:
        """The images of each folder in which at least one has a label file."""
        folders = {image.parent for image in pairs}
        return [image for image in self.images if image.parent in folders]

    def count_unused(
        self, labels: list[Path], pairs: dict[Path, Path], used: set[Path], notes: Notes
    ) -> None:
        paired = set(pairs.values())
        for label in labels:
            notes.add('label files left out: no image has their name', label, label not in paired)
        for image in self.images:
            if image not in used:
                cause = 'they are in no split' if image in pairs else 'they have no label file'
                notes.add(f'images left out: {cause}', image)

    def _kind(self, file: Path) -> str | None:
        return next((kind for kind in map(_bare, self.folders_of(file)) if kind in _KINDS), None)

    def _key(self, file: Path) -> tuple[Any, ...]:
        folders = (name for name in map(_bare, self.folders_of(file)) if name not in ('', *_KINDS))
        return (self.split_of(file), *folders, folded(file.stem))


@lru_cache(4096)
def _bare(folder: str) -> str:
    """'masks' for `train_masks`."""
    splits = sum(SPLITS.values(), ())
    return ''.join(word for word in re.split('[-_ ]', folder) if word not in splits)


def _grouped(pairs: Iterable[tuple]) -> dict:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(groups)
