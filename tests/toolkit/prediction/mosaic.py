"""The tiling figures of docs/predict.md: python -m tests.toolkit.prediction.mosaic RUN BCCD OUT"""

import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment

from swin_backbone.toolkit.prediction import Predictor

from .scenes import iou


def main(run, bccd, out):
    names = (bccd / 'ImageSets/Main/test.txt').read_text().split()
    paths = [bccd / f'JPEGImages/{name}.jpg' for name in names]
    corners = [(640 * (i % 9), 480 * (i // 9)) for i in range(len(paths))]
    mosaic = Image.new('RGB', (6000, 4000), (200, 200, 190))  # 72 images leave a margin
    for path, corner in zip(paths, corners):
        mosaic.paste(Image.open(path), corner)
    out.mkdir(parents=True, exist_ok=True)
    mosaic.save(out / 'mosaic.png', compress_level=1)

    infer = ['infer', run, out / 'mosaic.png', '--out-dir', out / 'found']
    subprocess.run([sys.executable, '-m', 'swin_backbone', *infer], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    objects = json.loads((out / 'found/mosaic.json').read_text())['objects']
    boxes, labels = (np.array([found[key] for found in objects]) for key in ('box', 'label'))

    singly = Predictor(run)(paths)
    right = np.concatenate([found.boxes + corner * 2 for found, corner in zip(singly, corners)])
    is_same = iou(right, boxes) >= 0.5
    is_same &= np.concatenate([found.labels for found in singly])[:, None] == labels
    matched = is_same[linear_sum_assignment(is_same, maximize=True)].sum()
    print(f'{len(right)} objects image by image, {len(boxes)} in the mosaic')
    print(f'{matched} matched one to one: {matched / len(right):.1%}')
    print(f'{used.ru_maxrss * 1024 / 1e9:.2f} GB, {used.ru_utime + used.ru_stime:.0f} CPU seconds')


if __name__ == '__main__':
    main(*map(Path, sys.argv[1:]))
