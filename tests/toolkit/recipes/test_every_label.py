"""From the files to the model's input, every label arrives as it was meant, or is counted."""

import json
import re
from collections import Counter

import cv2
import numpy as np
import pytest

from ..data.samples import corners, counted, dataset_of
from .configs import fitted_to

NAMES = ['left', 'right', 'crack', 'unwanted']


def random_box(random, size):
    """x, y, w, h. Some are thin, some have no area, and some overhang or lie outside."""
    sides = [
        random.choice([0, 1, 3, 20, side // 3], p=[0.05, 0.1, 0.2, 0.45, 0.2]) for side in size
    ]
    corner = [random.integers(-4, side + 4) for side in size]
    return [int(value) for value in (*corner, *sides)]


def write_coco(root, images, names):
    content = dict(images=[], annotations=[])
    content['categories'] = [dict(id=7 * i, name=name) for i, name in enumerate(names)]
    for number, (file, _, objects) in enumerate(images):
        content['images'].append(dict(id=number, file_name=file.name))
        for name, box in objects:
            shape = dict(bbox=box, segmentation=[sum(corners(*box), [])], iscrowd=box[0] % 9 == 8)
            content['annotations'].append(
                dict(shape, image_id=number, category_id=7 * names.index(name))
            )
    (root / 'labels.json').write_text(json.dumps(content))


def write_labelme(root, images, names):
    for file, _, objects in images:
        shapes = [dict(label=name, points=corners(*box)) for name, box in objects]
        file.with_suffix('.json').write_text(json.dumps(dict(shapes=shapes)))


def write_yolo(root, images, names):
    (root / 'classes.txt').write_text('\n'.join(names))
    for file, size, objects in images:
        rows = [(names.index(n), *(np.array(corners(*box)) / size).flat) for n, box in objects]
        file.with_suffix('.txt').write_text('\n'.join(' '.join(map(str, row)) for row in rows))


def write_voc(root, images, names):
    for file, _, objects in images:
        parts = ''.join(
            f'<object><name>{name}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>'
            f'<xmax>{x + w + 1}</xmax><ymax>{y + h + 1}</ymax></bndbox></object>'
            for name, (x, y, w, h) in objects
        )
        file.with_suffix('.xml').write_text(f'<annotation>{parts}</annotation>')


def write_folder(root, write, random):
    """Returns each image's file, size and objects. Pairs of images are copies of one photo."""
    root.mkdir()
    images = []
    for photo in range(5):
        size = random.integers(60, 400, 2).tolist()
        pixels = np.full((*size[::-1], 3), random.integers(0, 256, 3), np.uint8)
        for copy in range(random.integers(1, 3)):
            cv2.imwrite(str(file := root / f'{photo} {copy}.png'), pixels)
            objects = [(name, [10, 10, 30, 30]) for name in NAMES]
            objects += [(str(random.choice(NAMES)), random_box(random, size)) for _ in range(8)]
            images.append((file, size, objects))
    write(root, images, random.permutation(NAMES).tolist())
    return images


def at_their_smallest_and_uncropped(cfg):
    """The hardest case for a thin object. Crops lose nothing for good, as they move."""
    for step in cfg.train_dataloader.dataset.pipeline:
        if 'ratio_range' in step:
            step.ratio_range = (step.ratio_range[0],) * 2
        elif 'crop_size' in step:
            step.crop_size = (4096, 4096)
    return dataset_of(cfg, 'train')


@pytest.mark.parametrize(
    'seed', [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 24))]
)
def test_every_label_arrives_or_is_counted(seed, tmp_path):
    random, task = np.random.default_rng(seed), ('boxes', 'instances')[seed % 2]
    np.random.seed(seed)
    writers = [write_coco, write_labelme, write_yolo, write_voc][: 4 - seed % 2]
    roots = [tmp_path / 'old', tmp_path / 'new']
    given = {
        str(file): (size, objects)
        for i, root in enumerate(roots)
        for file, size, objects in write_folder(root, writers[(seed + i) % len(writers)], random)
    }
    size = (None, 64, 160)[seed % 3]
    cfg, data = fitted_to(roots, tmp_path, task=task, classes=NAMES[2::-1], size=size)

    arrived, photos = {}, dict(train=set(), val=set())
    train, val = at_their_smallest_and_uncropped(cfg), dataset_of(cfg)
    for sample in (train[i]['data_samples'] for i in range(len(train))):
        objects = sample.gt_instances
        boxes = objects.bboxes.tensor.numpy() / np.tile(sample.scale_factor, 2)
        arrived[sample.img_path] = objects.labels.tolist(), boxes, 1.01 / min(sample.scale_factor)
        photos['train'].add(sample.img_path[:-6])
        assert task == 'boxes' or objects.masks.areas.all()
    for info in map(val.get_data_info, range(len(val))):
        objects = [one for one in info['instances'] if not one['ignore_flag']]
        boxes = [one['bbox'] for one in objects]
        arrived[info['img_path']] = [one['bbox_label'] for one in objects], boxes, 0.01
        photos['val'].add(info['img_path'][:-6])
    assert arrived.keys() == given.keys() and not photos['train'] & photos['val']

    missing = 0
    for path, (labels, boxes, tolerance) in arrived.items():
        size, objects = given[path]
        waiting = [(n, np.clip([x, y, x + w, y + h], 0, size * 2)) for n, (x, y, w, h) in objects]
        for label, box in zip(labels, boxes):  # in the order of the file
            name, box = train.metainfo['classes'][label], np.clip(box, 0, size * 2)
            fits = [n == name and abs(box - b).max() <= tolerance for n, b in waiting]
            del waiting[fits.index(True)]
        missing += len(waiting)

    totals = Counter()
    for reason, count in counted(data).items():
        if match := re.match('objects (left out|neither|can be left out)', reason):
            totals[match[1] == 'can be left out'] += count
    assert 0 < totals[False] <= missing <= sum(totals.values())
    assert task == 'instances' or missing == sum(
        totals.values()
    )  # a mask may round up to a pixel more
