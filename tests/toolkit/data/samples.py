"""The data of `tests/folders.py`, saved as other tools save it, and a config pointed at it."""

import copy
import json
import shutil
from functools import cache

import cv2
import numpy as np
import tifffile
from mmengine.registry import DATASETS, init_default_scope
from PIL import Image

from swin_backbone.toolkit.runs.opening import load_config

from ...folders import BOXES, CLASSES, SIZE
from ...helpers import ROOT
from .preparing import prepare

DETECTOR = ROOT / 'configs/demo/mask-rcnn_nuclei.py'
SEGMENTER = ROOT / 'configs/demo/upernet_nuclei.py'
SEGMENTS = ['background', *CLASSES]
_loaded = cache(lambda path: load_config(str(path)))


def config_of(path, options=None):
    cfg = copy.deepcopy(_loaded(path))
    cfg.merge_from_dict(options or {})
    return cfg


def pointed(config, root, classes, work, options=None, **arguments):
    cfg = config_of(config, options)
    prepare(cfg, root, classes, work / 'annotations', **arguments)
    return cfg


def dataset_of(cfg, split='val', steps=None):
    """The toolbox's own, with the first `steps` of its pipeline."""
    init_default_scope(cfg.default_scope)
    settings = cfg[f'{split}_dataloader'].dataset
    return DATASETS.build(dict(settings, pipeline=settings.pipeline[:steps]))


def counted(data):
    """The total of each note, by its reason."""
    return {note.reason: note.total for note in data.notes}


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def annotate(file, **fields):
    edit(file, lambda content: [item.update(fields) for item in content['annotations']])


def annotate_first(file, **fields):
    edit(file, lambda content: content['annotations'][0].update(fields))


def replace(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def convert(file, mode):
    Image.open(file).convert(mode).save(file)


def paint(file, change):
    Image.fromarray(change(np.array(Image.open(file))).astype(np.uint8)).save(file)


def move(root, old, new):
    (root / new).parent.mkdir(parents=True, exist_ok=True)
    (root / old).rename(root / new)


def without_labels(root):
    """Returns the images."""
    shutil.rmtree(root / 'labels')
    for split in ('train', 'val'):
        (root / f'{split}.json').unlink()
    return sorted(root.glob('images/*/*.png'))


def corners(x, y, w, h):
    return [[x, y], [x + w, y], [x + w, y + h], [x, y + h]]


def as_yolo(root, polygons=False):
    def line(number, x, y, w, h):
        points = corners(x, y, w, h) if polygons else [[x + w / 2, y + h / 2], [w, h]]
        return ' '.join([str(number), *(f'{v:.6f}' for v in (np.array(points) / SIZE).flat)])

    for image in without_labels(root):
        file = root / 'labels' / image.parent.name / f'{image.stem}.txt'
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(''.join(line(n, *box) + '\n' for n, box in enumerate(BOXES.values())))
    settings = 'train: images/train\nval: images/val\ntest:\nnames:\n  0: square\n  1: bar\n'
    (root / 'data.yaml').write_text(f'path: /content/datasets/shapes\n{settings}')


def as_labelme(root, kind='polygon'):
    step = 2 if kind == 'rectangle' else 1
    shapes = [
        dict(label=name, points=corners(*box)[::-1][::step], group_id=None, shape_type=kind)
        for name, box in BOXES.items()
    ]
    for image in without_labels(root):
        about = dict(imagePath=f'..\\pics\\{image.name}', imageWidth=SIZE[0], imageHeight=SIZE[1])
        image.with_suffix('.json').write_text(json.dumps(dict(shapes=shapes, **about), indent=2))


def noise(bands, dtype, top):
    return (np.random.default_rng(0).random((*SIZE[::-1], bands)) * top).astype(dtype)


DEEP = {
    '12 bits': lambda bgr: bgr.astype(np.uint16) * 16,
    'floats': lambda bgr: bgr[..., ::-1] / np.float32(1000),
    'four bands': lambda bgr: bgr[..., [0, 1, 2, 1]],
    'six bands': lambda bgr: np.tile(bgr, 2).astype(np.uint16) * 30,
}


def deepen(root, kind):
    """Returns the number of bands. A TIFF keeps its PNG's name, as only the content counts."""
    for file in root.glob('images/*/*'):
        pixels = DEEP[kind](cv2.imread(str(file)))
        if kind == '12 bits':
            cv2.imwrite(str(file), pixels)
        else:
            tifffile.imwrite(file, pixels, photometric='minisblack', planarconfig='contig')
    return pixels.shape[2]
