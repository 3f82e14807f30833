"""The names of class numbers, from whichever file a labelling tool wrote them in."""

from __future__ import annotations

import csv
import re
from fnmatch import fnmatch
from pathlib import Path

from ....errors import UsageError
from ..file_tree import Tree
from ..folders import folded, some
from .parsing import has_keys, json_of, lines_of, reading

# The first group that has a file decides. Only the lists for masks name the background.
FOR_OBJECTS = (['notes.json'], ['classes.txt', 'labels.txt', '*.names', '_darknet.labels'])
FOR_MASKS = (['classes.txt', 'class_names.txt'], ['_classes.csv'], ['labelmap.txt'])


def class_names(tree: Tree, groups: tuple, settings: dict | None = None) -> dict[int, str]:
    """Return each number's name, in their order: from YOLO's `settings`, or from a file."""
    if isinstance(names := (settings or {}).get('names') or {}, str):
        raise ValueError(f'names must be a list, and is {names!r}')
    names = dict(enumerate(names)) if isinstance(names, list) else names
    for patterns in groups if not names else ():
        files = [f for f in tree.files if any(fnmatch(folded(f.name), p) for p in patterns)]
        if found := list(filter(None, map(_numbered, files))):
            if found.count(names := found[0]) < len(found):
                raise UsageError(f'the lists of classes differ: {some(files)}')
            break
    return dict(sorted((int(number), name.strip()) for number, name in names.items()))


def _numbered(file: Path) -> dict[int, str]:
    with reading(file, "its tool's"):
        if file.suffix == '.json':  # Label Studio's
            listed = json_of(file)['categories'] if has_keys(file, 'categories') else ()
            return {int(category['id']): str(category['name']) for category in listed}
        lines = lines_of(file)
        if lines and file.suffix == '.csv':  # Roboflow's, with the heading "Pixel Value, Class"
            rows = csv.reader(lines[not lines[0][0].isdigit() :], skipinitialspace=True)
            return {int(number): name for number, name, *_ in rows}
        if file.name == 'labelmap.txt':  # CVAT's, of "name:r,g,b:parts:actions"
            lines = [line.partition(':')[0] for line in lines if line[0] != '#']
        return dict(enumerate(lines))


def class_colours(tree: Tree) -> dict[str, str]:
    """Return the name of each '#rrggbb' in CVAT's `labelmap.txt`."""
    lines = [line for f in tree.files if f.name == 'labelmap.txt' for line in lines_of(f)]
    rows = re.findall(r'(?m)^([^#:\n]+?) *: *(\d+), *(\d+), *(\d+)', '\n'.join(lines))
    return {f'#{int(r):02x}{int(g):02x}{int(b):02x}': name for name, r, g, b in rows}
