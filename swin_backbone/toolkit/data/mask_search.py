"""Telling the pictures that could be masks from the images: by their folders, names and looks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from ...errors import UsageError
from ..iterables import evenly_spaced, grouped
from .folders import IMAGE_FOLDERS, MASK_ENDINGS, ROLES, casefolded, core_stems, without_split
from .mask_files import read_mask

_LABEL_WORD = re.compile('mask|label|annot|truth|manual|seg|^gts?|gts?$|^(lab|ann|targets?)$')
_JUDGED_FILES = 3
_MOST_NAMESAKES = 8  # of a mask, among which its image is looked for
_LEAST_FLAT_SHARE = 0.8  # of a mask's pixels, which equal their neighbour
_MOST_VALUES = 32  # in a mask that is not flat


class FoundMask(NamedTuple):
    ending: str  # by which it differs from the image beside it, such as '_mask' or '.png'; or ''
    is_named_so: bool  # False if only its looks say that it is a mask


def find_masks(
    root: Path, pictures: Sequence[Path], label_files: Iterable[Path], chosen: Sequence[str]
) -> dict[Path, FoundMask]:
    """Return the pictures that could be masks. There are none unless some picture is an image.

    Args:
        label_files: A picture with one of its own beside it is an image, whatever its looks.
        chosen: The names of `--labels`. What they name is a mask, whatever its looks.
    """
    search = _Search(root, pictures, label_files, chosen)
    masks = {file: FoundMask('', True) for file in pictures if search.is_in_label_folder(file)}
    masks.update(search.in_other_folders([file for file in pictures if file not in masks]))
    masks.update(search.beside_images([file for file in pictures if file not in masks]))
    if len(masks) == len(pictures):
        return {}
    return {file: masks[file] for file in pictures if file in masks}


class _Search:
    def __init__(
        self,
        root: Path,
        pictures: Sequence[Path],
        label_files: Iterable[Path],
        chosen: Sequence[str],
    ) -> None:
        start = len(root.parts)
        self.folders = {file: [*map(without_split, file.parts[start:-1])] for file in pictures}
        self.labelled = {file.with_suffix('') for file in label_files}
        self.chosen = {without_split(PurePosixPath(name).name) for name in chosen}
        self.looks_like_mask = cache(_looks_like_mask)

    def is_in_label_folder(self, file: Path) -> bool:
        role = next((name for name in self.folders[file] if name in ROLES), None)
        return role is not None and role not in IMAGE_FOLDERS

    def in_other_folders(self, pictures: Sequence[Path]) -> dict[Path, FoundMask]:
        """Find folders whose pictures look like masks, and are named as images elsewhere are."""
        by_folder = grouped((name, file) for file in pictures for name in self.folders[file])
        by_folder = {
            name: files
            for name, files in by_folder.items()
            if name not in ('', *IMAGE_FOLDERS) and len(files) < len(pictures)
        }
        if not by_folder:
            return {}
        cores = core_stems(pictures)
        names = {file: {cores[file], _without_ending(file)} for file in pictures}
        namesakes = grouped((name, file) for file in pictures for name in names[file])

        def has_image(file: Path, folder: str) -> bool:
            others = (other for name in sorted(names[file]) for other in namesakes[name])
            others = (other for other in others if folder not in self.folders[other])
            return any(map(self._is_image, islice(others, _MOST_NAMESAKES)))

        masks: dict[Path, FoundMask] = {}
        for folder, files in by_folder.items():
            judged = [files[index] for index in evenly_spaced(len(files), _JUDGED_FILES)]
            if folder in self.chosen and not any(map(self._has_label_file, judged)):
                masks.update(dict.fromkeys(files, FoundMask('', True)))
            elif self._are_masks(judged) and any(has_image(file, folder) for file in judged):
                found = FoundMask('', bool(_LABEL_WORD.search(folder)))
                masks.update(
                    {file: found for file in files if found.is_named_so or file not in masks}
                )
        return masks

    def beside_images(self, pictures: Sequence[Path]) -> dict[Path, FoundMask]:
        """Find `a_mask.png` or `a.png` beside `a.jpg`, for any ending."""
        by_stem = grouped(((file.parent, file.stem), file) for file in pictures)
        pairs = []
        for file in pictures:
            for other in by_stem[file.parent, file.stem]:
                if other != file:
                    pairs.append((file.suffix.lower(), (file, other)))
            for separator in re.finditer('[-_. ]', file.stem):
                stem, ending = file.stem[: separator.start()], file.stem[separator.start() :]
                if (file.parent, stem) in by_stem:
                    pairs.append((casefolded(ending), (file, by_stem[file.parent, stem][0])))

        masks = {}
        for ending, found in grouped(pairs).items():
            judged = [found[index] for index in evenly_spaced(len(found), _JUDGED_FILES)]
            word, is_suffix = without_split(ending), ending == judged[0][0].suffix.lower()
            is_declared = ending in MASK_ENDINGS or word in self.chosen
            if is_suffix:  # so it shares any label file with its image
                looks_so = all(self.looks_like_mask(file) for file, _ in judged)
            else:
                looks_so = self._are_masks([file for file, _ in judged])
            has_images = looks_so and not all(self.looks_like_mask(one) for _, one in judged)
            if is_declared or has_images:
                is_named_so = is_declared or is_suffix or bool(_LABEL_WORD.search(word))
                masks.update({file: FoundMask(ending, is_named_so) for file, _ in found})
        return masks

    def _has_label_file(self, file: Path) -> bool:
        return file.with_suffix('') in self.labelled

    def _are_masks(self, files: Sequence[Path]) -> bool:
        return all(not self._has_label_file(file) and self.looks_like_mask(file) for file in files)

    def _is_image(self, file: Path) -> bool:
        is_named_so = not set(self.folders[file]).isdisjoint(IMAGE_FOLDERS)
        return is_named_so or not self.looks_like_mask(file)


def _without_ending(file: Path) -> str:
    stem = casefolded(file.stem)
    return next((stem.removesuffix(end) for end in MASK_ENDINGS if stem.endswith(end)), stem)


def _looks_like_mask(file: Path) -> bool:
    try:
        stored = read_mask(file)
    except UsageError:
        return False
    pixels = np.atleast_3d(np.nan_to_num(stored.pixels))
    if stored.is_jpeg:
        pixels = pixels // 16
        return pixels.shape[2] == 1 and np.isin(pixels, (0, 15)).mean() >= 0.95
    if pixels.shape[1] > 1 and (pixels[:, 1:] == pixels[:, :-1]).all(2).mean() >= _LEAST_FLAT_SHARE:
        return True
    step = max(max(pixels.shape) // 256, 1)
    return len(np.unique(pixels[::step, ::step])) <= _MOST_VALUES
