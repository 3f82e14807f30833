"""Reading the data sets that a config defines, through their own classes, to check them."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config, ConfigDict
from mmengine.dataset import BaseDataset
from mmengine.registry import DATASETS

from ...errors import UsageError
from ...files import cache_folder
from ..data.copies import with_copies_counted
from ..data.formats import voc
from ..data.labels import IGNORE_INDEX, Data, Instance, LabelledImage, Mask
from ..data.notes import Notes
from ..data.scanning import scan
from ..iterables import unique
from ..terminal import silenced
from . import defined_checks as checks
from .image_reader import ImageReader
from .lookup import (
    classes_in,
    dicts_in,
    dicts_of_type,
    first_dataset,
    is_segmenter,
    is_user_defined,
    leaf_datasets,
    location_of,
    splits_of,
    type_name,
)

Info = dict[str, Any]  # what a data set knows of one image


class _Contents(NamedTuple):
    """What a built data set holds."""

    classes: list[str]
    listed: list[Info]  # before its filters
    kept: list[Info]  # after them


def read_defined_data(cfg: Config, main_split: str) -> Data | None:
    """Return the 'test' split, or 'train' with 'val'. None unless it is a list of local images."""
    names = [main_split]
    if main_split == 'train' and 'val' in splits_of(cfg):
        names.append('val')
    splits: dict[str, list[LabelledImage]] = {}
    classes: list[str] = []
    notes = Notes()
    for split in names:
        for dataset in filter(_is_local, leaf_datasets(cfg[f'{split}_dataloader'].dataset)):
            contents = _read_contents(cfg, dataset, notes)
            if contents:
                classes = unique([*classes, *contents.classes])
                images = _checked_images(cfg, split, dataset, contents, notes)
                splits.setdefault(split, []).extend(images)
    if main_split not in splits:
        return None

    first = first_dataset(cfg, main_split)
    path = Path(first.get('data_root') or location_of(first))
    task = 'semantic' if is_segmenter(cfg) else 'boxes'
    data = Data(path, "the config's own", splits, classes, tuple(notes), task)
    return with_copies_counted(data, splits['train']) if main_split == 'train' else data


def _is_local(dataset: ConfigDict) -> bool:
    paths = (str(dataset.get(key)) for key in ('data_root', 'ann_file', 'data_prefix'))
    return not dataset.get('backend_args') and not any('://' in path for path in paths)


def _read_contents(cfg: Config, dataset: ConfigDict, notes: Notes) -> _Contents | None:
    """Build a data set, and count what it leaves out. None if it is not a list of images."""
    location = location_of(dataset)
    checks.check_settings(cfg, dataset)
    in_files = checks.check_coco_file(cfg, dataset) if type_name(dataset) == 'CocoDataset' else 0
    contents = _build(dataset)
    if not contents or not all(isinstance(info.get('img_path'), str) for info in contents.kept):
        return None
    _, listed, kept = contents
    if not any(os.path.exists(info['img_path']) for info in kept):
        raise UsageError(
            f'the image {kept[0]["img_path"]} does not exist, nor any other. {checks.IF_MOVED}'
        )

    for info in listed:
        if 'xml_path' in info:
            in_files += voc.count_objects(Path(info['xml_path']))
    left_out = in_files - sum(len(info.get('instances', ())) for info in listed)
    causes = 'of an unlisted class, marked ignore, without area, outside the image, or under xmlns'
    notes.add(f'objects left out by {type_name(dataset)}: {causes}', location, left_out)
    reason = 'images left out by filter_cfg or indices. filter_empty_gt=False keeps empty ones'
    notes.add(reason, location, len(listed) - len(kept))
    return contents


def _build(dataset: ConfigDict) -> _Contents | None:
    with DATASETS.switch_scope_and_registry(dataset.get('_scope_')) as registry:
        kind = registry.get(dataset.type) if isinstance(dataset.type, str) else dataset.type
    if BaseDataset not in getattr(kind, '__mro__', ()) or not dataset.get('pipeline'):
        return None
    try:
        with silenced():
            if is_user_defined(kind):  # it may need to be built whole
                built = DATASETS.build(dataset)
                kept = [built.get_data_info(index) for index in range(len(built))]
                listed = built.load_data_list()
            else:  # its files are parsed only once
                built = DATASETS.build(dict(dataset, pipeline=[], lazy_init=True))
                listed = built.load_data_list()
                built.load_data_list = lambda: list(listed)
                built.serialize_data = False
                built.full_init()
                kept = built.data_list
    except Exception as error:  # a data set raises whatever its parsing does
        raise UsageError(
            f'{type_name(dataset)} cannot read {location_of(dataset)}: {error!r}. {checks.IF_MOVED}'
        ) from error
    if not kept:
        raise checks.empty_dataset_error(dataset)
    return _Contents(classes_in(built.metainfo), listed, kept)


def _checked_images(
    cfg: Config, split: str, dataset: ConfigDict, contents: _Contents, notes: Notes
) -> list[LabelledImage]:
    """Return a data set's images, scanned and checked, without their outlines."""
    classes, _, infos = contents
    loaders = dicts_of_type(dataset.pipeline, 'LoadAnnotations')
    plain_options = {'type', '_scope_', 'reduce_zero_label'}
    has_masks = is_segmenter(cfg) and any(loader.keys() <= plain_options for loader in loaders)
    images = [_image(info, location_of(dataset), classes, has_masks) for info in infos]

    reader, info_of = ImageReader(dataset.pipeline), dict(zip(images, infos))
    own_loader = (lambda one: reader.load(one.path, info_of[one])) if reader.own_loader else None
    images = scan(images, own_loader, cache_folder('images'))
    images = [_as_mmseg_numbers_it(image, info) for image, info in zip(images, infos)]

    metrics = dicts_in(cfg.get(f'{split}_evaluator'))
    evaluates_masks = any('segm' in metric.get('metric', ()) for metric in metrics)
    needs_outlines = evaluates_masks or any(loader.get('with_mask') for loader in loaders)
    ignored = {part.get('ignore_index') for part in dicts_in([dataset, cfg.model])}
    for image in images:
        checks.check_image(image, classes, ignored, notes)
        if needs_outlines and type_name(dataset) == 'CocoDataset':
            for instance in image.instances:
                checks.check_outline(instance.outline, image, notes, evaluates_masks)
    if split == 'train':
        checks.check_learnable(images, classes, has_instances='instances' in infos[0])
    return [_without_outlines(image) for image in images]  # which take most of the memory


def _image(info: Info, label_file: Path, classes: list[str], has_masks: bool) -> LabelledImage:
    instances = []
    for entry in info.get('instances', ()):
        if 'bbox_label' in entry:
            label = entry['bbox_label']
            name = classes[label] if label < len(classes) else str(label)
            is_crowd = bool(entry.get('ignore_flag'))
            instances.append(Instance(name, None, entry.get('mask'), is_crowd=is_crowd))
    mask = Mask(Path(info['seg_map_path'])) if has_masks and info.get('seg_map_path') else None
    size = (info.get('width') or 0, info.get('height') or 0)
    return LabelledImage(Path(info['img_path']), label_file, tuple(instances), mask, size)


def _as_mmseg_numbers_it(image: LabelledImage, info: Info) -> LabelledImage:
    """Apply the data set's `reduce_zero_label` and `label_map` to the image's mask."""
    mask = image.mask
    if mask and info.get('reduce_zero_label'):
        mask = mask.renumbered(bytes([IGNORE_INDEX, *range(IGNORE_INDEX - 1), IGNORE_INDEX]))
    if mask and info.get('label_map'):
        mask = mask.renumbered(bytes(info['label_map'].get(n, n) % 256 for n in range(256)))
    return replace(image, mask=mask)


def _without_outlines(image: LabelledImage) -> LabelledImage:
    return replace(image, instances=tuple(one._replace(outline=None) for one in image.instances))
