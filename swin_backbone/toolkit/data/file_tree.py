"""A folder of data: its files, which image a name means, and which label file belongs to it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from ...errors import UsageError
from ..iterables import grouped
from ..wording import short_list
from .folders import IMAGE_SUFFIXES, SPLIT_OF_WORD, SPLIT_WORDS, casefolded, files_in, split_named
from .labels import Data, LabelledImage
from .notes import Notes

LabelFiles = dict[Path, Path]  # each image's label file
Splits = dict[str, list[Path]]  # each split's images

GENERATED = '.generated'  # marks the folder of the annotations that were written for a run
LABEL_FOLDERS = ('labels', 'masks', 'annotations', 'anndir', 'segmentationclass', 'mask', 'label')
MASK_ENDINGS = ('_mask', '-mask', '_label', '_gt', '_seg', '_segmentation')
_IMAGE_FOLDERS = ('images', 'imgdir', 'jpegimages', 'image', 'imgs', 'img')
_ROLES = (*LABEL_FOLDERS, *_IMAGE_FOLDERS, 'segmentationobject')  # names that say what is inside
_CAMVID_FOLDERS = {f'{split}annot': f'{split}_masks' for split in SPLIT_WORDS}
_DATA_SUFFIXES = (*IMAGE_SUFFIXES, '.json', '.xml', '.txt', '.yaml', '.yml', '.names', '.csv')
_README_OR_LICENCE = re.compile('readme|licen', re.IGNORECASE)
_RUN_MARKERS = (GENERATED, 'last_checkpoint', 'swin-run.json')
_RUN_PICTURES = ('curves.png', 'training-samples.png')


class FileTree:
    """The files below `root`. With `any_suffix`, any file in an images folder may be an image."""

    def __init__(self, root: Path, any_suffix: bool = False) -> None:
        self.root, self.any_suffix = root, any_suffix

    @classmethod
    def inside_wrappers(cls, folder: Path, any_suffix: bool) -> FileTree:
        """Return the tree whose root is below any folders that only wrap the data set."""
        tree = cls(folder, any_suffix)
        files = tree.files if any_suffix else tree.with_suffix(*_DATA_SUFFIXES)
        parents = {file.parent for file in files if not _README_OR_LICENCE.match(file.name)}
        for name in Path(os.path.commonpath(parents or [folder])).relative_to(folder).parts:
            if _is_split_or_role(casefolded(name)):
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
        names = map(casefolded, file.parts[len(self.root.parts) : -1])
        return tuple(_CAMVID_FOLDERS.get(name, name) for name in names)

    def split_of(self, file: Path) -> str | None:
        return split_named(*self.folders_of(file))

    @property
    def images(self) -> list[Path]:
        return self._pictures[None]

    @property
    def masks(self) -> list[Path]:
        """The pictures in the first of `LABEL_FOLDERS` that has any."""
        return next((self._pictures[role] for role in LABEL_FOLDERS if role in self._pictures), [])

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

    def match_labels(self, labels: Iterable[Path], endings: Sequence[str] = ()) -> LabelFiles:
        """Return each image's label file, whose stem may have one of `endings` too.

        They match by their paths without `images`, `labels` and the like, or else by a stem
        that only one image and one label file have.
        """
        images_by_key = grouped((self._key(image), image) for image in self.images)
        images_by_stem = grouped((casefolded(image.stem), image) for image in self.images)
        keys = {}
        for label in labels:
            *folders, stem = self._key(label)
            stems = [stem, *(stem.removesuffix(ending) for ending in endings)]
            keys[label] = (*folders, next((one for one in stems if one in images_by_stem), stem))
        labels_by_stem = grouped((key[-1], label) for label, key in keys.items())

        label_files: LabelFiles = {}
        for label, key in keys.items():
            stem, images = key[-1], images_by_key.get(key, [])
            if not images and len(labels_by_stem[stem]) == len(images_by_stem.get(stem, ())) == 1:
                images = images_by_stem[stem]
                splits = {self.split_of(label), self.split_of(images[0])} - {None}
                if len(splits) > 1:
                    continue
            images = [image for image in images if image.stem == label.stem] or images
            if not images:
                continue
            if len(images) > 1:
                raise UsageError(
                    f'{label} could label any of {short_list(images)}. Keep one of them'
                )
            first_label = label_files.setdefault(images[0], label)
            if first_label != label:
                raise UsageError(f'{images[0]} has two label files: {first_label} and {label}')
        return label_files

    def splits_by_folder(self, label_files: LabelFiles, with_unlabelled: bool = False) -> Splits:
        """Group the labelled images by their folders' splits, and if asked, those beside them."""
        images = list(label_files)
        if with_unlabelled:
            folders = {image.parent for image in images}
            images = [image for image in self.images if image.parent in folders]
        groups = grouped((self.split_of(image), image) for image in images)
        groups.setdefault('train', groups.get(None, []))
        return {split: groups[split] for split in SPLIT_WORDS if groups.get(split)}

    def unparsed_data(
        self, format: str, labels: list[Path], label_files: LabelFiles, splits: Splits
    ) -> Data:
        """Return the splits' images, still without labels, with notes on the files left out."""
        notes = Notes()
        matched, used = set(label_files.values()), set().union(*splits.values())
        for label in labels:
            if label not in matched and not _README_OR_LICENCE.match(label.name):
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
    def _pictures(self) -> dict[str | None, list[Path]]:
        """The pictures, by the kind of label folder that they are in. Under None are the images."""
        pictures = self.with_suffix(*IMAGE_SUFFIXES)
        if self.any_suffix:
            known = (*IMAGE_SUFFIXES, '.txt', '.json', '.xml', '.db', '.ini')
            others = (file for file in self.files if file.suffix.lower() not in known)
            pictures += [file for file in others if self._role(file) in _IMAGE_FOLDERS]
        mask_stems = {(file.parent, file.stem + end) for file in pictures for end in MASK_ENDINGS}

        def label_role(file: Path) -> str | None:
            role = self._role(file)
            if role and role not in _IMAGE_FOLDERS:
                return role
            return 'mask' if (file.parent, file.stem) in mask_stems else None

        groups = grouped((label_role(file), file) for file in pictures)
        return groups if None in groups else {None: pictures}

    @cached_property
    def _files_by_ending(self) -> dict[tuple[str, ...], list[Path]]:
        """All files but masks, by each end of their path. An image's suffix may be left out."""
        masks = {file for role, files in self._pictures.items() if role for file in files}
        names = [(file, file.name) for file in self.files if file not in masks]
        names += [(image, image.stem) for image in self.images]
        root_name = casefolded(self.root.name)
        return grouped(
            (ending, file)
            for file, name in names
            for ending in path_endings((root_name, *self.folders_of(file), casefolded(name)))
        )

    def _ending_like(self, name: str) -> list[Path]:
        """Return the files that share the longest ending with a name, which may be a URL."""
        for spelling in (name, unquote(name), unquote(name).partition('?')[0]):
            for ending in path_endings(PurePosixPath(casefolded(spelling)).parts):
                if ending in self._files_by_ending:
                    return self._files_by_ending[ending]
        return []

    def _role(self, file: Path) -> str | None:
        names = map(_without_split, self.folders_of(file))
        return next((name for name in names if name in _ROLES), None)

    def _key(self, file: Path) -> tuple[str, ...]:
        """Return what an image and its label file have in common: split, folders and stem."""
        folders = (name for name in self.folders_of(file) if not _is_split_or_role(name))
        return (self.split_of(file) or '', *map(_without_split, folders), casefolded(file.stem))


def path_endings(parts: Sequence[str]) -> list[tuple[str, ...]]:
    """Return each ending of a path's parts, the longest first."""
    return [tuple(parts[start:]) for start in range(len(parts))]


@lru_cache(4096)
def _without_split(folder: str) -> str:
    """Return a folder's name without its split: 'masks' for `train_masks`."""
    return ''.join(word for word in re.split('[-_ ]', folder) if word not in SPLIT_OF_WORD)


def _is_split_or_role(folder: str) -> bool:
    return _without_split(folder) in ('', *_ROLES)
