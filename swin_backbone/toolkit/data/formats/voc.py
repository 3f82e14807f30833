"""Pascal VOC: an XML file for each image, in `Annotations` or beside it."""

from __future__ import annotations

from pathlib import Path
from xml.etree import ElementTree

from ....errors import UsageError
from ..folders import SPLITS, folded
from ..labels import Data, Item, Notes, Shape
from ..tree import Tree
from .text import flag, lines_of, numbers, reading, stated_size

LISTS = 'ImageSets/Main'


def read(tree: Tree) -> Data | None:
    files = [file for file in tree.with_suffix('.xml') if not file.name.endswith('.aux.xml')]
    pairs = tree.pair(files)
    splits = listed(tree, LISTS, pairs, 'Annotations/{}.xml')
    if not splits and not (splits := tree.by_split(pairs)):
        return None
    items = {name: [_item(path, pairs[path]) for path in paths] for name, paths in splits.items()}
    data = Data(tree.root, 'Pascal VOC', items, [], Notes())
    data.classes = sorted({shape.name for item in data.items for shape in item.shapes})
    tree.count_unused(files, pairs, {item.path for item in data.items}, data.notes)
    return data


def listed(tree: Tree, lists: str, pairs: dict[Path, Path], label: str) -> dict[str, list[Path]]:
    """The images that the files in the folder `lists` name for each split."""
    files = {}
    for split, names in {**SPLITS, 'train': (*SPLITS['train'], 'trainval', 'default')}.items():
        candidates = (tree.root / lists / f'{name}.txt' for name in names)
        if file := next((file for file in candidates if file.is_file() and lines_of(file)), None):
            files[split] = file
    images = {}
    for image in [*tree.images, *pairs] if files else ():  # one that has labels wins
        name = '/'.join([*tree.folders_of(image)[1:], folded(image.name)])
        images[name] = images[name.removesuffix(folded(image.suffix))] = image

    def find(name: str, file: Path) -> Path:
        if not (image := images.get(folded(name.replace('\\', '/')))):
            raise UsageError(f'{file} lists {name!r}, but {tree.root} has no such image')
        if image not in pairs:
            missing = tree.root / label.format(name)
            raise UsageError(f'{file} lists {name!r}, but {missing} does not exist')
        return image

    splits = {split: [find(name, file) for name in lines_of(file)] for split, file in files.items()}
    if 'train' in files and files['train'].stem == 'trainval':
        held_out = set(splits.get('val', ()))
        splits['train'] = [image for image in splits['train'] if image not in held_out]
    return splits


def objects_in(file: Path) -> int:
    with reading(file, 'Pascal VOC'):
        return len(ElementTree.parse(file).findall('{*}object'))


def _item(image: Path, file: Path) -> Item:
    with reading(file, 'Pascal VOC'):
        root = ElementTree.parse(file).getroot()
        if root.tag.rpartition('}')[2] != 'annotation':
            raise ValueError(f'it begins with <{root.tag}>, not <annotation>')
        sides = (root.findtext(f'{{*}}size/{{*}}{side}', '') for side in ('width', 'height'))
        size = stated_size(*map(str.strip, sides))
        return Item(image, file, [_shape(part) for part in root.iterfind('.//{*}object')], size)


def _shape(part: ElementTree.Element) -> Shape:
    def text(*tags: str) -> str:
        if not (value := part.findtext('/'.join(f'{{*}}{tag}' for tag in tags), '').strip()):
            raise KeyError('/'.join(tags))
        return value

    corners = [text('bndbox', tag) for tag in ('xmin', 'ymin', 'xmax', 'ymax')]
    left, top, right, bottom = numbers(corners, 4, 'box')
    box = (left - 1, top - 1, right - left, bottom - top)  # VOC counts pixels from 1
    return Shape(text('name'), box, is_crowd=flag(part.findtext('{*}difficult')))
