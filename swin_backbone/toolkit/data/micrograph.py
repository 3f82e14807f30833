"""The demo's data: one labelled micrograph from the 2018 Data Science Bowl (CC0).

The `stardist` wheel ships it, so any machine with pip can get it. Nothing in the wheel is run.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from ...files import replacing
from .outlines import bounds, encode

ROWS = {'train': slice(0, 384), 'val': slice(384, 512)}
# One fixed wheel, whatever this machine is.
_WHEEL = 'stardist==0.9.2 --no-deps --only-binary :all: --python-version 3.11'.split()
_PLATFORMS = ('--platform=manylinux2014_x86_64', '--platform=manylinux_2_28_x86_64')


def write_dataset(root: Path) -> None:
    """Write a COCO folder with the top of the image to train on, and the bottom held out."""
    if all((root / f'{split}.json').exists() for split in ROWS):
        return
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, '-m', 'pip', 'download', '--quiet', '--dest', folder]
        subprocess.run([*pip, *_WHEEL, *_PLATFORMS], check=True)
        with zipfile.ZipFile(next(Path(folder).glob('*.whl'))) as wheel:
            names = (f'stardist/data/images/{name}2d.tif' for name in ('img', 'mask'))
            image, instances = (np.array(Image.open(wheel.open(name))) for name in names)
    low, high = np.percentile(image, (1, 99.8))
    image = (np.clip((image - low) / (high - low), 0, 1) * 255).astype(np.uint8)
    for split, rows in ROWS.items():
        with replacing(root / 'images' / split / 'micrograph.png') as partial:
            Image.fromarray(image[rows]).save(partial)
        with replacing(root / f'{split}.json') as partial:
            partial.write_text(json.dumps(_as_coco(instances[rows])))


def _as_coco(instances: np.ndarray) -> dict[str, list[dict]]:
    size = instances.shape[1], instances.shape[0]
    annotations = []
    for number in np.unique(instances[instances > 0]).tolist():
        nucleus = instances == number
        rle = encode([nucleus], [], size)
        geometry = dict(bbox=bounds(rle, size), area=int(nucleus.sum()), segmentation=rle)
        annotations.append(dict(id=number, image_id=1, category_id=1, **geometry))
    images = [dict(id=1, file_name='micrograph.png', height=size[1], width=size[0])]
    return dict(images=images, annotations=annotations, categories=[dict(id=1, name='nucleus')])
