"""A folder of data: its images and masks, which image a name means, and what is left unread."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from ...errors import UsageError
from ..iterables import grouped
from ..request import LabelFlags
from ..wording import short_list
from .folders import (
    IMAGE_FOLDERS,
    IMAGE_SUFFIXES,
    ROLES,
    casefolded,
    files_in,
    plain_folder,
    split_named,
    without_split,
)
from .labels import Data, LabelledImage
from .mask_search import FoundMask, find_masks
from .notes import Notes

LabelFiles = dict[Path, Path]  # each image's label file
Splits = dict[str, list[Path]]  # each split's images

GENERATED = '.generated'  # marks the folder of the annotations that were written for a run
README_OR_LICENCE = re.compile('readme|licen', re.IGNORECASE)
_DATA_SUFFIXES = (*IMAGE_SUFFIXES, '.json', '.xml', '.txt', '.yaml', '.yml', '.names', '.csv')
_RUN_MARKERS = (GENERATED, 'last_checkpoint', 'swin-run.json')
_RUN_PICTURES = ('curves.png', 'training-samples.png')


class FileTree:
    """The files below `root`. With `any_suffix`, any file in an images folder may be an image."""

    def __init__(self, root: Path, flags: LabelFlags, any_suffix: bool = False) -> None:
        self.root, self.flags, self.any_suffix = root, flags, any_suffix
        self.consulted: set[Path] = set()  # the lists and settings that a reader has used

    @classmethod
    def inside_wrappers(cls, folder: Path, flags: LabelFlags, any_suffix: bool) -> FileTree:
        """Return the tree whose root is below any folders that only wrap the data set."""
        tree = cls(folder, flags, any_suffix)
        files = tree.files if any_suffix else tree.with_suffix(*_DATA_SUFFIXES)
        parents = {file.parent for file in files if not README_OR_LICENCE.match(file.name)}
        for name in Path(os.path.commonpath(parents or [folder])).relative_to(folder).parts:
            if without_split(name) in ('', *ROLES):
                break
            tree.root /= name
        return tree

    @cached_property
    def files(self) -> list[Path]:
        """All files, except those of runs that were saved among the data."""
        files = files_in(self.root, _RUN_MARKERS)
        if not any((self.root / name).exists() for name in _RUN_MARKERS):
            return files
        run_files = {self.root / name for name in (*_RUN_MARKERS, *_RUN_PICTURES)}
        return [file for file in files if file not in run_files]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def folders_of(self, file: Path) -> tuple[str, ...]:
        """Return the names of the folders between the root and a file, casefolded."""
        return tuple(map(plain_folder, file.parts[len(self.root.parts) : -1]))

    def split_of(self, file: Path) -> str | None:
        return split_named(*self.folders_of(file))

    @cached_property
    def images(self) -> list[Path]:
        return [file for file in self._pictures if file not in self.masks]

    @cached_property
    def masks(self) -> dict[Path, FoundMask]:
        """The pictures that could be labels of the others."""
        label_files = self.with_suffix('.txt', '.xml', '.json')
        return find_masks(self.root, self._pictures, label_files, self.flags.labels)

    def resolve(
        self, names: Iterable[str], listed_in: Path, folder: Path | None, split: str | None = None
    ) -> list[Path]:
        """Return the image for each name that a file lists, or else the path that is missing.

        That is the file below `folder`, if it exists. As names often come from another machine,
        it is otherwise the one, in no other split than `split`, whose path ends most like the name.
        """
        paths = []
        first_names: dict[Path, str] = {}
        for name in names:
            name = name.replace('\\', '/')
            path = Path(os.path.normpath((folder or listed_in.parent) / name))
            if not (folder and os.path.isfile(path)):
                matches = self._ending_like(path.as_posix() if folder else name)
                if split:
                    allowed = (None, split, split_named(path.parent.name))
                    matches = [file for file in matches if self.split_of(file) in allowed]
                if len(matches) > 1:
                    raise UsageError(
                        f'{listed_in} lists {name}, which could be any of {short_list(matches)}'
                    )
                if matches:
                    path = matches[0]
            first_name = first_names.setdefault(path, name)
            if Path(first_name) != Path(name):
                raise UsageError(f'{listed_in} lists {first_name} and {name}: both are {path}')
            paths.append(path)
        return paths

    def images_named(self, name: str) -> list[Path]:
        """Return the images whose paths end most like a name, with or without its suffix."""
        name = name.replace('\\', '/')
        stem, suffix = os.path.splitext(name)
        if not self._ending_like(name, among=self._image_set) and suffix.lower() in _DATA_SUFFIXES:
            name = stem  # the list names the label files, or the images before a conversion
        return self._ending_like(name, among=self._image_set)

    def unparsed_data(
        self, format: str, labels: list[Path], label_files: LabelFiles, splits: Splits
    ) -> Data:
        """Return the splits' images, still without labels, with notes on the files left out."""
        notes = Notes()
        matched, used = set(label_files.values()), set().union(*splits.values())
        folders = {label.parent for label in matched}  # those of other folders are "not read"
        for label in labels:
            is_other = label in self.consulted or README_OR_LICENCE.match(label.name)
            if label not in matched and label.parent in folders and not is_other:
                notes.add('label files left out: no image has their name', label)
        for image in self.images:
            if image in used:
                continue
            cause = 'they are in no split' if image in label_files else 'they have no label file'
            notes.add(f'images left out: {cause}', image)
        images = {
            name: [LabelledImage(path, label_files.get(path, path)) for path in paths]
            for name, paths in splits.items()
        }
        return Data(self.root, format, images, notes=tuple(notes))

    @cached_property
    def _image_set(self) -> set[Path]:
        return set(self.images)

    @cached_property
    def _pictures(self) -> list[Path]:
        pictures = self.with_suffix(*IMAGE_SUFFIXES)
        if self.any_suffix:
            known = (*IMAGE_SUFFIXES, '.txt', '.json', '.xml', '.db', '.ini')
            others = (file for file in self.files if file.suffix.lower() not in known)
            pictures += [file for file in others if self._role(file) in IMAGE_FOLDERS]
        return pictures

    @cached_property
    def _files_by_ending(self) -> dict[tuple[str, ...], list[Path]]:
        """All files but masks, by each end of their path. An image's suffix may be left out."""
        names = [(file, file.name) for file in self.files if file not in self.masks]
        names += [(image, image.stem) for image in self.images]
        root_name = casefolded(self.root.name)
        return grouped(
            (ending, file)
            for file, name in names
            for ending in path_endings((root_name, *self.folders_of(file), casefolded(name)))
        )

    def _ending_like(self, name: str, among: set[Path] | None = None) -> list[Path]:
        """Return the files that share the longest ending with a name, which may be a URL."""
        for spelling in (name, unquote(name), unquote(name).partition('?')[0]):
            for ending in path_endings(PurePosixPath(casefolded(spelling)).parts):
                files = self._files_by_ending.get(ending, [])
                if among is not None:
                    files = [file for file in files if file in among]
                if files:
                    return files
        return []

    def _role(self, file: Path) -> str | None:
        names = map(without_split, self.folders_of(file))
        return next((name for name in names if name in ROLES), None)


def path_endings(parts: Sequence[str]) -> list[tuple[str, ...]]:
    """Return each ending of a path's parts, the longest first."""
    return [tuple(parts[start:]) for start in range(len(parts))]
