"""Tiny data sets in the three layouts, and configs that take a step in a moment."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from .helpers import ROOT

SIZE = (64, 48)
CLASSES = ['square', 'bar']
BOXES = {'square': (6, 8, 16, 16), 'bar': (30, 20, 28, 10)}  # x, y, w, h


def draw(path, seed, **options):
    pixels = np.random.default_rng(seed).integers(0, 60, (*SIZE[::-1], 3), dtype=np.uint8)
    labels = np.zeros(SIZE[::-1], np.uint8)
    for label, (x, y, w, h) in enumerate(BOXES.values(), 1):
        pixels[y : y + h, x : x + w, label] = 250
        labels[y : y + h, x : x + w] = label
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return labels


def write_coco_and_masks(root):
    for split, count in (('train', 8), ('val', 2)):
        images, annotations = [], []
        (root / 'labels' / split).mkdir(parents=True)
        for i in range(count):
            labels = draw(root / 'images' / split / f'{i}.png', i, dpi=(count, count))  # no copies
            Image.fromarray(labels).save(root / 'labels' / split / f'{i}.png')
            images.append(dict(id=i, file_name=f'{i}.png', width=SIZE[0], height=SIZE[1]))
            for category, (x, y, w, h) in enumerate(BOXES.values(), 1):
                outline = [[x, y, x + w, y, x + w, y + h, x, y + h]]
                box = dict(bbox=[x, y, w, h], area=w * h, segmentation=outline, iscrowd=0)
                annotations.append(
                    dict(id=len(annotations) + 1, image_id=i, category_id=category, **box)
                )
        categories = [dict(id=i, name=name) for i, name in enumerate(CLASSES, 1)]
        content = dict(images=images, annotations=annotations, categories=categories)
        (root / f'{split}.json').write_text(json.dumps(content))
    return root


@pytest.fixture
def folder(tmp_path):
    """COCO instances, and masks for the same images."""
    return write_coco_and_masks(tmp_path / 'my data')


@pytest.fixture
def voc(tmp_path):
    root = tmp_path / 'voc'
    for name in ('Annotations', 'ImageSets/Main'):
        (root / name).mkdir(parents=True)
    objects = ''.join(
        f'<object><name>{name}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>'
        f'<xmax>{x + w + 1}</xmax><ymax>{y + h + 1}</ymax></bndbox></object>'
        for name, (x, y, w, h) in BOXES.items()
    )
    for i in range(6):
        draw(root / f'JPEGImages/{i}.jpg', i)
        (root / f'Annotations/{i}.xml').write_text(f'<annotation>{objects}</annotation>')
    (root / 'ImageSets/Main/train.txt').write_text('0\n1\n2\n3\n')
    (root / 'ImageSets/Main/val.txt').write_text('4\n5\n')
    return root


@pytest.fixture
def real_data():
    root = Path(os.environ.get('SWIN_TEST_DATA', ROOT.parent / 'shared/data'))
    if not root.is_dir():
        pytest.skip('set SWIN_TEST_DATA to a folder that holds nuclei/, bccd/ and mnist/')
    return root


def write_config(directory, task, data, extra=''):
    """A shipped config, shortened, for the data set of `write_coco_and_masks`."""
    base = 'mask-rcnn_nuclei' if task == 'detector' else 'upernet_nuclei'
    classes = CLASSES if task == 'detector' else ['background', *CLASSES]
    text = f"""
_base_ = {str(ROOT / 'configs/demo' / f'{base}.py')!r}
metainfo = dict(classes={classes}, palette=[(9, 9, 9)] * {len(classes)})
dataset = dict(data_root={str(data)!r}, metainfo=metainfo)
train_dataloader = dict(batch_size=2, dataset=dataset)
val_dataloader = test_dataloader = dict(dataset=dataset)
train_cfg = dict(max_iters=4, val_interval=100)
default_hooks = dict(logger=dict(interval=1), checkpoint=dict(interval=2, max_keep_ckpts=5))
param_scheduler = [dict(type='ExponentialLR', gamma=0.9, by_epoch=False)]
model = dict(backbone=dict(embed_dims=32))
"""
    if task == 'detector':
        text += f"""
val_evaluator = test_evaluator = dict(ann_file={str(data / 'val.json')!r})
model.update(
    roi_head=dict(bbox_head=dict(num_classes=2), mask_head=dict(num_classes=2)),
    test_cfg=dict(rpn=dict(max_per_img=20), rcnn=dict(score_thr=0, max_per_img=5)),
)
"""
    else:
        text += 'model.update(decode_head=dict(num_classes=3))\n'
    path = directory / f'{task} config.py'
    path.write_text(text + extra)
    return path


@pytest.fixture
def config(tmp_path, folder):
    return lambda task='segmenter', extra='': write_config(tmp_path, task, folder, extra)


@pytest.fixture
def work(tmp_path):
    return tmp_path / 'work dir'
