"""A folder of data: its files, which image a name means, and which label file belongs to it."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from ...errors import UsageError
from .folders import IMAGE_SUFFIXES, SPLIT_OF_WORD, SPLITS, files_in, folded, some, split_named
from .labels import Data, Item, Notes

Pairs = dict[Path, Path]  # each image's label file
Splits = dict[str, list[Path]]  # each split's images
GENERATED = '.generated'  # marks the folder of what `--data` wrote for a run
LABEL_FOLDERS = ('labels', 'masks', 'annotations', 'anndir', 'segmentationclass', 'mask', 'label')
MASK_ENDINGS = ('_mask', '-mask', '_label', '_gt', '_seg', '_segmentation')
_IMAGE_FOLDERS = ('images', 'imgdir', 'jpegimages', 'image', 'imgs', 'img')
_KINDS = (*LABEL_FOLDERS, *_IMAGE_FOLDERS, 'segmentationobject')
_CAMVID = {f'{split}annot': f'{split}_masks' for split in SPLITS}
_PROSE = re.compile('readme|licen', re.IGNORECASE)
_RUN_FILES = (GENERATED, 'last_checkpoint', 'swin-run.json')


class Tree:
    def __init__(self, root: Path, any_suffix: bool = False) -> None:
        """`any_suffix` is for a user's own loader, which may read any kind of file."""
        self.root, self.any_suffix = root, any_suffix

    @cached_property
    def files(self) -> list[Path]:
        """All files, except those of runs that were saved among the data."""
        is_run = any((self.root / name).exists() for name in _RUN_FILES)
        own = {self.root / name for name in (*_RUN_FILES, 'curves.png') if is_run}
        return [file for file in files_in(self.root, _RUN_FILES) if file not in own]

    def unwrapped(self) -> Tree:
        """Move the root down through any folders that only wrap the data set."""
        suffixes = (*IMAGE_SUFFIXES, '.json', '.xml', '.txt', '.yaml', '.yml', '.names', '.csv')
        files = self.files if self.any_suffix else self.with_suffix(*suffixes)
        folders = {file.parent for file in files if not _PROSE.match(file.name)}
        names = Path(os.path.commonpath(folders or [self.root])).relative_to(self.root).parts
        self.root /= Path(*takewhile(lambda name: _bare(folded(name)) not in ('', *_KINDS), names))
        return self

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def folders_of(self, file: Path) -> tuple[str, ...]:
        names = map(folded, file.parts[len(self.root.parts) : -1])
        return tuple(_CAMVID.get(name, name) for name in names)

    def split_of(self, file: Path) -> str | None:
        return split_named(*self.folders_of(file))

    @cached_property
    def pictures(self) -> dict[str | None, list[Path]]:
        """The pictures, by the kind of label folder that they are in. Under None are the images."""
        pictures = self.with_suffix(*IMAGE_SUFFIXES)
        if self.any_suffix:
            known = (*IMAGE_SUFFIXES, '.txt', '.json', '.xml', '.db', '.ini')
            others = (file for file in self.files if file.suffix.lower() not in known)
            pictures += [file for file in others if self._kind(file) in _IMAGE_FOLDERS]
        mask_stems = {(file.parent, file.stem + end) for file in pictures for end in MASK_ENDINGS}

        def kind(file: Path) -> str | None:
            if (found := self._kind(file)) and found not in _IMAGE_FOLDERS:
                return found
            return 'mask' if (file.parent, file.stem) in mask_stems else None

        groups = grouped((kind(file), file) for file in pictures)
        return groups if None in groups else {None: pictures}

    @property
    def images(self) -> list[Path]:
        return self.pictures[None]

    @property
    def masks(self) -> list[Path]:
        return next(filter(None, map(self.pictures.get, LABEL_FOLDERS)), [])

    def resolve(
        self, names: Iterable[str], source: Path, folder: Path | None, split: str | None = None
    ) -> list[Path]:
        """Return the image for each name that `source` lists, or else the path that it lacks.

        That is the file below `folder`, if it exists. As names often come from another machine,
        it is otherwise the one, in no other split than `split`, whose path ends most like the name.
        """
        paths: list[Path] = []
        taken: dict[Path, str] = {}
        for name in (name.replace('\\', '/') for name in names):
            path = Path(os.path.normpath((folder or source.parent) / name))
            if not (folder and os.path.isfile(path)):
                splits = (None, split, split_named(path.parent.name))
                found = self._ending_like(path.as_posix() if folder else name)
                found = [file for file in found if not split or self.split_of(file) in splits]
                if len(found) > 1:
                    raise UsageError(f'{source} lists {name}, which could be any of {some(found)}')
                path = found[0] if found else path
            if Path(taken.setdefault(path, name)) != Path(name):
                raise UsageError(f'{source} lists {taken[path]} and {name}: both are {path}')
            paths.append(path)
        return paths

    def pair(self, labels: Iterable[Path], endings: tuple[str, ...] = ()) -> Pairs:
        """Map each image to its label file, whose stem may have one of `endings` too.

        They match by their paths without `images`, `labels` and the like, or else by a stem
        that only one image and one label file have.
        """
        by_key = grouped((self._key(image), image) for image in self.images)
        by_stem = grouped((folded(image.stem), image) for image in self.images)
        keys = {}
        for label in labels:
            *folders, stem = self._key(label)
            stems = [stem, *(stem.removesuffix(ending) for ending in endings)]
            keys[label] = (*folders, next((s for s in stems if s in by_stem), stem))
        namesakes = grouped((key[-1], label) for label, key in keys.items())

        pairs: Pairs = {}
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

    def by_split(self, pairs: Pairs, with_unlabelled: bool = False) -> Splits:
        """Group the labelled images by their folders' splits, and if asked, those beside them."""
        folders = {image.parent for image in pairs}
        images = [i for i in self.images if i.parent in folders] if with_unlabelled else list(pairs)
        groups = grouped((self.split_of(image), image) for image in images)
        groups.setdefault('train', groups.get(None, []))
        return {split: groups[split] for split in SPLITS if groups.get(split)}

    def collect(self, format: str, labels: list[Path], pairs: Pairs, splits: Splits) -> Data:
        """Return the splits' items, still without shapes, and count the files that are left out."""
        items = {name: [Item(p, pairs.get(p, p)) for p in paths] for name, paths in splits.items()}
        notes, paired, used = Notes(), set(pairs.values()), set().union(*splits.values())
        for label in (label for label in labels if not _PROSE.match(label.name)):
            notes.add('label files left out: no image has their name', label, label not in paired)
        for image in self.images:
            cause = 'they are in no split' if image in pairs else 'they have no label file'
            notes.add(f'images left out: {cause}', image, image not in used)
        return Data(self.root, format, items, [], notes)

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[Path]]:
        """All files but masks, by each end of their path. An image's suffix may be left out."""
        masks = {file for kind, files in self.pictures.items() if kind for file in files}
        names = [(file, file.name) for file in self.files if file not in masks]
        names += [(image, image.stem) for image in self.images]
        paths = ((f, (folded(self.root.name), *self.folders_of(f), folded(n))) for f, n in names)
        return grouped((parts[at:], file) for file, parts in paths for at in range(len(parts)))

    def _ending_like(self, name: str) -> list[Path]:
        spellings = (name, unquote(name), unquote(name).partition('?')[0])
        paths = (PurePosixPath(folded(spelling)).parts for spelling in spellings)
        endings = (parts[at:] for parts in paths for at in range(len(parts)))
        return next(filter(None, map(self._by_ending.get, endings)), [])

    def _kind(self, file: Path) -> str | None:
        return next((kind for kind in map(_bare, self.folders_of(file)) if kind in _KINDS), None)

    def _key(self, file: Path) -> tuple[str, ...]:
        folders = (name for name in map(_bare, self.folders_of(file)) if name not in ('', *_KINDS))
        return (self.split_of(file) or '', *folders, folded(file.stem))


@lru_cache(4096)
def _bare(folder: str) -> str:
    """Return a folder's name without its split: 'masks' for `train_masks`."""
    return ''.join(word for word in re.split('[-_ ]', folder) if word not in SPLIT_OF_WORD)


def grouped(pairs: Iterable[tuple]) -> dict:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(groups)
