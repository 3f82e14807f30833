"""Finding each image's label file. If several folders offer one, the user chooses.

A *set* is the label files of one folder, across the splits: `train/gt` and `val/gt` are one.
"""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from ...errors import UsageError
from ..iterables import grouped, unique
from ..wording import short_list
from .file_tree import FileTree, LabelFiles
from .folders import MASK_ENDINGS, OBJECT_FOLDER, ROLES, casefolded, core_stems, without_split

SetKey = tuple[str, ...]  # the folders that hold no image; beside the images, an ending


class SeveralLabelSets(UsageError):
    """More than one set has labels for the same image."""


class Pairing:
    """Pairs the images of one tree with label files of any format."""

    def __init__(self, tree: FileTree) -> None:
        self.tree = tree
        self._image_folders = {''}
        for image in tree.images:
            self._image_folders.update(map(without_split, tree.folders_of(image)))
        self._chosen: dict[str, list[SetKey]] = {}  # the sets that each `--labels` names
        if tree.flags.labels:
            files = [*tree.with_suffix('.txt', '.xml', '.json'), *tree.masks]
            keys = unique(map(self._set_key, files))
            self._chosen = {name: self._sets_named(name, keys) for name in tree.flags.labels}

    @property
    def obeyed_names(self) -> list[str]:
        """The names of `--labels` that mean a set in this tree."""
        return [name for name, keys in self._chosen.items() if keys]

    def match(self, labels: Iterable[Path]) -> LabelFiles:
        """Return each image's label file. Raises a UsageError if two sets label one image."""
        sets = grouped((self._set_key(label), label) for label in labels)
        if self.obeyed_names:
            chosen = {key for keys in self._chosen.values() for key in keys}
            sets = {key: files for key, files in sets.items() if key in chosen}
        elif len(sets) > 1:
            sets = {key: files for key, files in sets.items() if OBJECT_FOLDER not in key}

        label_files: LabelFiles = {}
        rivals: dict[Path, list[Path]] = {}
        for files in sets.values():
            for image, label in self._match_set(files).items():
                if label_files.setdefault(image, label) != label:
                    rivals.setdefault(image, [label_files[image]]).append(label)
        if rivals:
            image, found = max(rivals.items(), key=lambda pair: len(pair[1]))
            names = [str(label.relative_to(self.tree.root)) for label in found]
            flags = ' or '.join(f'--labels {self.name_of(label)}' for label in found)
            raise SeveralLabelSets(
                f'{image} has {len(found)} files that could be its labels: '
                f'{short_list(names, 10)}. Choose with {flags}'
            )
        return label_files

    def name_of(self, label: Path) -> str:
        """Return the name by which `--labels` chooses this file's set."""
        folders = label.parts[len(self.tree.root.parts) : -1]
        own = [name for name in folders if without_split(name) not in self._image_folders]
        if own:
            return shlex.quote('/'.join(own))
        ending = self.tree.masks[label].ending if label in self.tree.masks else ''
        return shlex.quote(ending.lstrip('-_ ') or label.suffix.lower())

    def _set_key(self, label: Path) -> SetKey:
        folders = map(without_split, self.tree.folders_of(label))
        own = tuple(name for name in folders if name not in self._image_folders)
        ending = self.tree.masks[label].ending if label in self.tree.masks else ''
        return own or (without_split(ending or label.suffix),)

    def _sets_named(self, name: str, keys: Sequence[SetKey]) -> list[SetKey]:
        """Return the set of that name, or else those within or ending in a folder of that name."""
        path = Path(name).expanduser()
        if path.is_dir() and path.absolute().is_relative_to(self.tree.root):
            path = path.absolute().relative_to(self.tree.root)
        parts = map(without_split, PurePosixPath(path.as_posix()).parts)
        wanted = tuple(part for part in parts if part not in self._image_folders)
        if wanted in keys:
            return [wanted]
        size = len(wanted)
        return [key for key in keys if wanted and wanted in (key[:size], key[-size:])]

    def _match_set(self, labels: list[Path]) -> LabelFiles:
        images, masks = self.tree.images, self.tree.masks
        stems = {casefolded(image.stem) for image in images}

        def stem_of(file: Path) -> str:
            stem = casefolded(file.stem)
            if file not in masks:
                return stem
            if masks[file].ending:
                return stem.removesuffix(masks[file].ending)
            shorter = (stem.removesuffix(ending) for ending in ('', *MASK_ENDINGS))
            return next((one for one in shorter if one in stems), stem)

        label_files = self._match_by(labels, stem_of)
        if not label_files and labels[0] in masks:
            cores = {**core_stems(images), **core_stems(labels)}
            label_files = self._match_by(labels, cores.__getitem__)
        return label_files

    def _match_by(self, labels: list[Path], stem_of: Callable[[Path], str]) -> LabelFiles:
        """Pair files whose split, folders and stem are equal. Or else those that alone can be."""
        split_of = self.tree.split_of
        exact = grouped(((self._place(one), stem_of(one)), one) for one in self.tree.images)
        by_folder = grouped(
            ((folder, stem), image)
            for (place, stem), images in exact.items()
            for folder in {'', *place[1:]}
            for image in images
        )
        label_counts = Counter(map(stem_of, labels))

        label_files: LabelFiles = {}
        undecided = None
        for label in labels:
            place, stem = self._place(label), stem_of(label)
            images = exact.get((place, stem), [])
            if not images:
                folder = place[-1] if len(place) > 1 and label_counts[stem] > 1 else ''
                images = by_folder.get((folder, stem), [])
                if split_of(label):
                    allowed = (
                        {split_of(label)} if label_counts[stem] > 1 else {split_of(label), None}
                    )
                    images = [image for image in images if split_of(image) in allowed]
                if len(images) > 1:
                    undecided = label, images
                    continue
            images = [image for image in images if image.stem == label.stem] or images
            if len(images) > 1:
                raise _several_images(label, images)
            if images and label_files.setdefault(images[0], label) != label:
                raise UsageError(
                    f'{images[0]} has two label files: {label_files[images[0]]} and {label}. '
                    'Keep one of them'
                )
        if undecided and not label_files and len(labels) > 1:
            raise _several_images(*undecided)
        return label_files

    def _place(self, file: Path) -> tuple[str, ...]:
        """Return what an image and its label file have in common: the split, and some folders."""
        folders = map(without_split, self.tree.folders_of(file))
        shared = (name for name in folders if name in self._image_folders)
        return (self.tree.split_of(file) or '', *(one for one in shared if one not in ('', *ROLES)))


def _several_images(label: Path, images: list[Path]) -> UsageError:
    return UsageError(
        f'{label} could label any of {short_list(images)}. Keep one of them, or only the right '
        'ones in a folder named images'
    )
