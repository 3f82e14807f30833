"""Finding the images that a command is given, and naming their results."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ...errors import UsageError
from ..data.folders import images_in
from ..overwriting import has_record, unchanged_files
from ..runs.directory import INDEX, RunDirectory
from ..wording import count_of, short_list


def find_images(paths: Sequence[str], out_dir: Path | None = None) -> dict[Path, Path]:
    """Return each image's name: its path within the folder that was given, or its file name.

    If two would then have one name, all are named from the folder that holds them all. Our own
    outputs in a folder are left out; in `out_dir`, also those that someone has changed.
    """
    names: dict[Path, Path] = {}
    left_out: set[Path] = set()
    for path in (Path(text).expanduser() for text in paths):
        if not path.exists():
            raise UsageError(f'the image {path} does not exist')
        if not path.is_dir():
            names[path] = Path(path.name)
            continue
        images = images_in(path)
        if not images:
            raise UsageError(f'the folder {path} has no images')
        left_out |= _our_outputs(images, path, out_dir)
        names.update({image: image.relative_to(path) for image in images if image not in left_out})
    if left_out and not names:
        raise UsageError(f'{short_list(paths)} holds only images that swin-backbone wrote')
    if left_out:
        amount = count_of(len(left_out), 'image')
        print(f'Left out {amount} that swin-backbone wrote, such as {min(left_out)}')
    if len({name.with_suffix('') for name in names.values()}) < len(names):
        common = os.path.commonpath([os.path.abspath(image.parent) for image in names])
        return {image: Path(os.path.relpath(image, common)) for image in names}
    return names


def _our_outputs(images: list[Path], root: Path, out_dir: Path | None) -> set[Path]:
    """Return those of a folder's images that are outputs, or lie in a subfolder that is one."""
    entries = {part for image in images for part in _with_parents(root, image)}
    ours: set[Path] = set()
    for folder in {image.parent for image in images}:
        if (folder / INDEX).is_file():  # a run, which has a few pictures
            ours.update(folder / file.name for file in RunDirectory(folder).own_files())
    for output in filter(has_record, entries):
        if out_dir and output.resolve().is_relative_to(out_dir.resolve()):
            ours.update(images_in(output) if output.is_dir() else [output])
        else:
            ours.update(unchanged_files(output))
    return ours.intersection(images)


def _with_parents(root: Path, image: Path) -> list[Path]:
    """Return the image, and the folders between it and `root`."""
    return [image, *list(image.parents)[: len(image.relative_to(root).parts) - 1]]
