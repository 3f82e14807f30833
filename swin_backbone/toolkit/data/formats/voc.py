"""Pascal VOC: an XML file for each image, in `Annotations` or beside it."""

from __future__ import annotations

from pathlib import Path
from xml.etree import ElementTree

from ....errors import UsageError
from ..file_tree import Pairs, Splits, Tree
from ..folders import SPLITS, some
from ..labels import Data, Shape
from ..outlines import turned
from .parsing import flag, lines_of, numbers, reading, stated_size


def read(tree: Tree) -> Data | None:
    files = [file for file in tree.with_suffix('.xml') if not file.name.endswith('.aux.xml')]
    pairs = tree.pair(files)
    if not (splits := listed(tree, 'Main', pairs, 'Annotations/{}.xml') or tree.by_split(pairs)):
        return None
    data = tree.collect('Pascal VOC', files, pairs, splits)
    for item in data.items:
        with reading(item.source, 'Pascal VOC'):
            root = ElementTree.parse(item.source).getroot()
            if root.tag.rpartition('}')[2] != 'annotation':
                raise ValueError(f'it begins with <{root.tag}>, not <annotation>')
            item.stated_size = stated_size(_text(root, 'size/width'), _text(root, 'size/height'))
            item.shapes = [_shape(part) for part in root.iterfind('.//{*}object')]
    return data


def listed(tree: Tree, kind: str, pairs: Pairs, label: str) -> Splits:
    """Return the images that the lists in `ImageSets/<kind>` name for each split."""
    lists = (f for f in tree.files if f.match(f'ImageSets/{kind}/*') and not tree.split_of(f))
    root, *others = sorted({file.parents[2] for file in lists if pairs}) or [tree.root]
    if others and root != tree.root:
        raise UsageError(f'give one of these data sets as --data: {some([root, *others])}')
    folder = root.joinpath(*next(iter(pairs), root).parts[len(root.parts) : -1][:1])
    splits, is_trainval = {}, False
    for split, stems in {**SPLITS, 'train': (*SPLITS['train'], 'trainval', 'default')}.items():
        files = (root / 'ImageSets' / kind / f'{stem}.txt' for stem in stems)
        if file := next((file for file in files if file.is_file() and lines_of(file)), None):
            names, is_trainval = lines_of(file), is_trainval or file.stem == 'trainval'
            splits[split] = tree.resolve(names, file, folder)
            for name, image in zip(names, splits[split]):
                if image not in pairs:
                    missing = root / label.format(name) if image.is_file() else 'that image'
                    raise UsageError(f'{file} lists {name!r}, but {missing} does not exist')
    if is_trainval:
        held_out = set(splits.get('val', ()))
        splits['train'] = [image for image in splits['train'] if image not in held_out]
    return splits


def objects_in(file: Path) -> int:
    with reading(file, 'Pascal VOC'):
        return len(ElementTree.parse(file).findall('{*}object'))


def _shape(part: ElementTree.Element) -> Shape:
    paths = ('name', 'bndbox/xmin', 'bndbox/ymin', 'bndbox/xmax', 'bndbox/ymax')
    if '' in (texts := [_text(part, path) for path in paths]):
        raise KeyError(paths[texts.index('')])
    name, (left, top, right, bottom) = texts[0], numbers(texts[1:], 4, 'box')
    box = (left - 1, top - 1, right - left, bottom - top)  # VOC counts pixels from 1
    rotation = _text(part, "attributes/attribute[{*}name='rotation']/value")  # CVAT's
    return Shape(name, turned(box, float(rotation or 0)), is_crowd=flag(_text(part, 'difficult')))


def _text(element: ElementTree.Element, path: str) -> str:
    """Return the text at `path`, in any namespace."""
    return element.findtext('{*}' + path.replace('/', '/{*}'), '').strip()
