"""Putting images into splits: as lists such as `val.txt` say, or else by their folders' names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from ...errors import UsageError
from ..iterables import grouped, unique
from ..wording import short_list
from .file_tree import FileTree, LabelFiles, Splits
from .folders import SPLIT_OF_WORD, SPLIT_WORDS, casefolded, split_named
from .formats.parsing import read_lines

_LIST_SUFFIXES = ('.txt', '.lst', '.list', '.csv')
_PLAIN_NAMES = {**SPLIT_OF_WORD, 'trainval': 'trainval'}
_JUDGED_LINES = 20


def splits_of(tree: FileTree, label_files: LabelFiles, with_unlabelled: bool = False) -> Splits:
    """Return the splits of the labelled images, and if asked, of those beside them."""
    images = list(label_files)
    if with_unlabelled:
        folders = {image.parent for image in images}
        images = [image for image in tree.images if image.parent in folders]
    groups = grouped((tree.split_of(image), image) for image in images)
    listed = read_lists(tree, label_files.values())
    if listed:
        return as_listed(groups, listed)
    groups.setdefault('train', groups.get(None, []))
    return {split: groups[split] for split in SPLIT_WORDS if groups.get(split)}


def read_lists(
    tree: FileTree, label_files: Iterable[Path] = ()
) -> dict[str, tuple[Path, list[Path]]]:
    """Return the list of each split that has one, and the images in it."""
    labels = set(label_files)
    label_kinds = {(file.parent, file.suffix) for file in labels}
    stems = {casefolded(image.stem) for image in tree.images}
    candidates = grouped(
        (_split_of_list(file), file)
        for file in tree.with_suffix(*_LIST_SUFFIXES)
        if file not in labels
        and casefolded(file.stem) not in stems
        and (_is_plain_list(file) or (file.parent, file.suffix) not in label_kinds)
    )
    lists: dict[str, tuple[Path, list[Path]]] = {}
    for split in ('val', 'test', 'train', 'trainval'):
        files = candidates.get(split, [])
        if split == 'train' and not lists:  # alone, a table of labels is no list of a split
            files = [file for file in files if _is_plain_list(file)]
        plain = [file for file in files if casefolded(file.stem) in _PLAIN_NAMES]
        at_root = [file for file in plain if file.parent == tree.root and file.suffix == '.txt']
        found = {file: _listed_images(tree, file, split) for file in at_root or plain or files}
        found = {file: images for file, images in found.items() if images}
        if len({frozenset(images) for images in found.values()}) > 1:
            raise UsageError(
                f'several lists give the {split} images: {short_list(list(found))}. Move all but '
                f'one out of {tree.root}, or copy the right one to {tree.root / split}.txt'
            )
        if found:
            lists[split] = next(iter(found.items()))
            tree.consulted.update(found)
    return lists


def as_listed(
    by_folder: dict[str | None, list[Path]], lists: dict[str, tuple[Path, list[Path]]]
) -> Splits:
    """Return the splits by their lists. One without a list has its folder's unlisted images."""
    usable = {image: split for split, images in by_folder.items() for image in images}
    evaluated = {image for name in ('val', 'test') if name in lists for image in lists[name][1]}
    splits = {name: images for name, (_, images) in lists.items() if name != 'trainval'}
    for name in ('trainval', 'train'):
        if name not in lists:
            continue
        file, images = lists[name]
        splits['train'] = [image for image in images if image not in evaluated]
        for image in splits['train']:
            if usable.get(image) == 'test' or (usable.get(image) == 'val' and name == 'train'):
                raise UsageError(
                    f'{file} lists {image}, whose folder is that of another split. '
                    'Correct the list, or move it away to go by the folders'
                )
        splits['train'] = [image for image in splits['train'] if usable.get(image) != 'val']

    listed = set(chain(*splits.values()))
    by_folder = {**by_folder, 'train': by_folder.get('train') or by_folder.get(None, [])}
    for name in SPLIT_WORDS:
        splits.setdefault(name, [one for one in by_folder.get(name, []) if one not in listed])
    splits = {name: [one for one in splits[name] if one in usable] for name in SPLIT_WORDS}
    return {name: images for name, images in splits.items() if images}


def _is_plain_list(file: Path) -> bool:
    return casefolded(file.stem) in _PLAIN_NAMES and file.suffix.lower() != '.csv'


def _split_of_list(file: Path) -> str | None:
    return _PLAIN_NAMES.get(casefolded(file.stem)) or split_named(file.stem)


def _listed_images(tree: FileTree, file: Path, split: str) -> list[Path]:
    """Return the images that a file lists. Empty, if it is some other text."""
    is_plain = _is_plain_list(file)
    try:
        lines = [line for line in read_lines(file) if not line.startswith('#')]
    except UsageError:
        if is_plain:
            raise
        return []

    def image_of(line: str) -> Path | None:
        """A line may go on, as with its mask's path."""
        for name in unique([line, re.split('[,;\t]', line)[0], line.split()[0]]):
            matches = tree.images_named(name.strip('"\' '))
            matches = [one for one in matches if tree.split_of(one) == split] or matches
            if len(matches) > 1:
                raise UsageError(
                    f'{file} lists {name}, which could be any of {short_list(matches)}'
                )
            if matches:
                return matches[0]
        return None

    if not is_plain and not any(map(image_of, lines[:_JUDGED_LINES])):
        return []
    found = [image_of(line) for line in lines]
    if file.suffix.lower() == '.csv' and found[0] is None:  # its heading
        del lines[0], found[0]
    missing = [line for line, image in zip(lines, found) if image is None]
    if missing:
        raise UsageError(
            f'{file} lists {missing[0]!r:.100}, but there is no such image ({len(missing)} are '
            f'missing). Correct the list, or move it out of {tree.root}'
        )
    return unique(image for image in found if image)
