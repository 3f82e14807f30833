"""Reading the names of class numbers, from whichever file a labelling tool wrote them in."""

from __future__ import annotations

import csv
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

from ....errors import UsageError
from ...wording import short_list
from ..file_tree import FileTree
from ..folders import casefolded
from .parsing import has_keys, parse_name, read_json, read_lines, reading

# The first group of patterns that has a file decides. Only masks' lists name the background.
YOLO_CLASS_LISTS = ('classes.txt', 'labels.txt', '*.names', '_darknet.labels')
YOLO_CLASS_FILES = (('notes.json',), YOLO_CLASS_LISTS)
MASK_CLASS_FILES = (('classes.txt', 'class_names.txt'), ('_classes.csv',), ('labelmap.txt',))


def read_class_names(tree: FileTree, groups: Sequence[Sequence[str]]) -> dict[int, str]:
    """Return each number's name, in the numbers' order. Empty if no file lists them."""
    for patterns in groups:
        files = [
            file
            for file in tree.files
            if any(fnmatch(casefolded(file.name), pattern) for pattern in patterns)
        ]
        lists = [names for names in map(_parse, files) if names]
        if any(names != lists[0] for names in lists):
            raise UsageError(f'the lists of classes differ: {short_list(files)}')
        if lists:
            tree.consulted.update(files)
            return in_number_order(lists[0])
    return {}


def in_number_order(names: Mapping) -> dict[int, str]:
    """Return the stripped names by their numbers, which may have been text."""
    return dict(sorted((int(number), name.strip()) for number, name in names.items()))


def read_colour_names(tree: FileTree) -> dict[str, str]:
    """Return the name of each '#rrggbb' in CVAT's `labelmap.txt`."""
    files = (file for file in tree.files if file.name == 'labelmap.txt')
    text = '\n'.join(line for file in files for line in read_lines(file))
    rows = re.findall(r'(?m)^([^#:\n]+?) *: *(\d+), *(\d+), *(\d+)', text)
    return {f'#{int(r):02x}{int(g):02x}{int(b):02x}': name for name, r, g, b in rows}


def _parse(file: Path) -> dict[int, str]:
    with reading(file, "its tool's"):
        if file.suffix == '.json':  # Label Studio's
            categories = read_json(file)['categories'] if has_keys(file, 'categories') else ()
            return {int(category['id']): parse_name(category['name']) for category in categories}
        lines = read_lines(file)
        if lines and file.suffix == '.csv':  # Roboflow's
            if not lines[0][0].isdigit():  # the heading "Pixel Value, Class"
                del lines[0]
            rows = csv.reader(lines, skipinitialspace=True)
            return {int(number): name for number, name, *_ in rows}
        if file.name == 'labelmap.txt':  # CVAT's, of "name:r,g,b:parts:actions"
            lines = [line.partition(':')[0] for line in lines if not line.startswith('#')]
        return dict(enumerate(lines))
