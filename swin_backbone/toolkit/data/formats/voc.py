"""Reading Pascal VOC: an XML file for each image, in `Annotations` or beside it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from ....errors import UsageError
from ...wording import short_list
from ..file_tree import FileTree, LabelFiles, Splits
from ..folders import SPLIT_WORDS
from ..labels import Data, Instance, LabelledImage
from ..outlines import box_around_rotated
from ..pairing import Pairing
from ..split_lists import splits_of
from .parsing import parse_bool, parse_numbers, parse_size, read_lines, reading

_KNOWN_TAGS = set(
    'name bndbox xmin ymin xmax ymax difficult pose truncated occluded attributes'.split()
)
_LIST_NAMES = dict(SPLIT_WORDS, train=(*SPLIT_WORDS['train'], 'trainval', 'default'))


def read(tree: FileTree, pairing: Pairing) -> Data | None:
    """Return the folder's labels, or None if it has none in this format."""
    files = [file for file in tree.with_suffix('.xml') if not file.name.endswith('.aux.xml')]
    label_files = pairing.match(files)
    if not label_files and (pairing.obeyed_names or tree.masks):
        return None
    splits = listed_splits(tree, 'Main', label_files, 'Annotations/{}.xml')
    if not splits:
        splits = splits_of(tree, label_files) if label_files else {}
    if not splits:
        return None
    tags: set[str] = set()
    data = tree.unparsed_data('Pascal VOC', files, label_files, splits)
    data = data.map_images(lambda image: _with_labels(image, tags))
    return replace(data, unused=[f'the field <{tag}>' for tag in sorted(tags - _KNOWN_TAGS)])


def listed_splits(tree: FileTree, image_set: str, label_files: LabelFiles, template: str) -> Splits:
    """Return the images that the lists in `ImageSets/<image_set>` name for each split.

    Args:
        template: Where VOC keeps the label file of a name, for the message if it is missing.
    """
    root = _root_of_lists(tree, image_set) if label_files else tree.root
    any_image = next(iter(label_files), root)
    image_folder = root.joinpath(*any_image.parts[len(root.parts) : -1][:1])  # such as JPEGImages
    splits, train_includes_val = {}, False
    for split, stems in _LIST_NAMES.items():
        lists = (root / 'ImageSets' / image_set / f'{stem}.txt' for stem in stems)
        file = next((file for file in lists if file.is_file() and read_lines(file)), None)
        if file is None:
            continue
        if file.stem == 'trainval':
            train_includes_val = True
        names = read_lines(file)
        tree.consulted.update(file.parent.iterdir())
        splits[split] = tree.resolve(names, file, image_folder)
        for name, image in zip(names, splits[split]):
            if image not in label_files:
                missing = root / template.format(name) if image.is_file() else 'that image'
                raise UsageError(f'{file} lists {name!r}, but {missing} does not exist')
    if train_includes_val:
        val = set(splits.get('val', ()))
        splits['train'] = [image for image in splits['train'] if image not in val]
    return splits


def count_objects(file: Path) -> int:
    with reading(file, 'Pascal VOC'):
        return len(ElementTree.parse(file).findall('{*}object'))


def _root_of_lists(tree: FileTree, image_set: str) -> Path:
    """Return the folder that holds `ImageSets`, such as `VOCdevkit/VOC2007`."""
    lists = (file for file in tree.files if file.match(f'ImageSets/{image_set}/*'))
    roots = sorted({file.parents[2] for file in lists if not tree.split_of(file)})
    if len(roots) > 1 and roots[0] != tree.root:
        raise UsageError(f'give one of these data sets as --data: {short_list(roots)}')
    return roots[0] if roots else tree.root


def _with_labels(image: LabelledImage, tags: set[str]) -> LabelledImage:
    """Return the image with its objects, and add the tags within those to `tags`."""
    with reading(image.label_file, 'Pascal VOC'):
        root = ElementTree.parse(image.label_file).getroot()
        if root.tag.rpartition('}')[2] != 'annotation':
            raise ValueError(f'it begins with <{root.tag}>, not <annotation>')
        size = parse_size(_text(root, 'size/width'), _text(root, 'size/height'))
        instances = tuple(map(_instance, root.iterfind('.//{*}object')))
    for path in ('.//{*}object/*', './/{*}object/{*}bndbox/*'):
        tags.update(child.tag.rpartition('}')[2] for child in root.iterfind(path))
    return replace(image, instances=instances, declared_size=size)


def _instance(element: ElementTree.Element) -> Instance:
    name = _required_text(element, 'name')
    corners = [_required_text(element, f'bndbox/{tag}') for tag in ('xmin', 'ymin', 'xmax', 'ymax')]
    left, top, right, bottom = parse_numbers(corners, 4, 'box')
    box = (left - 1, top - 1, right - left, bottom - top)  # VOC counts pixels from 1
    rotation = _text(element, "attributes/attribute[{*}name='rotation']/value")  # CVAT's
    is_difficult = parse_bool(_text(element, 'difficult'))
    return Instance(name, box_around_rotated(box, float(rotation or 0)), is_crowd=is_difficult)


def _text(element: ElementTree.Element, path: str) -> str:
    """Return the text at `path`, in any namespace. Empty if there is none."""
    return element.findtext('{*}' + path.replace('/', '/{*}'), '').strip()


def _required_text(element: ElementTree.Element, path: str) -> str:
    text = _text(element, path)
    if not text:
        raise KeyError(path)
    return text
