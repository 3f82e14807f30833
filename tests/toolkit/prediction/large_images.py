"""Measures a run on BCCD's test images, enlarged and as a mosaic, for docs/predict.md.

python -m tests.toolkit.prediction.large_images RUN BCCD OUT
"""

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

ENLARGED = 12  # images


def matches(boxes, labels, other_boxes, other_labels):
    is_same = (iou(boxes, other_boxes) >= 0.5) & (labels[:, None] == other_labels)
    return is_same[linear_sum_assignment(is_same, maximize=True)].sum()


def report(name, right, found, matched):
    print(f'{name}: {matched} of {right} objects ({matched / right:.1%}), {found - matched} others')


def mosaic(run, paths, singly, out):
    corners = [(640 * (i % 9), 480 * (i // 9)) for i in range(len(paths))]
    picture = Image.new('RGB', (6000, 4000), (200, 200, 190))  # 72 images leave a margin
    for path, corner in zip(paths, corners):
        picture.paste(Image.open(path), corner)
    out.mkdir(parents=True, exist_ok=True)
    picture.save(out / 'mosaic.png', compress_level=1)

    infer = ['infer', run, out / 'mosaic.png', '--out-dir', out / 'found']
    subprocess.run([sys.executable, '-m', 'swin_backbone', *infer], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    objects = json.loads((out / 'found/mosaic.json').read_text())['objects']
    boxes, labels = (np.array([found[key] for found in objects]) for key in ('box', 'label'))
    right = np.concatenate([found.boxes + corner * 2 for found, corner in zip(singly, corners)])
    matched = matches(right, np.concatenate([found.labels for found in singly]), boxes, labels)
    report('mosaic', len(right), len(boxes), matched)
    print(f'{used.ru_maxrss * 1024 / 1e9:.2f} GB, {used.ru_utime + used.ru_stime:.0f} CPU seconds')


def enlargements(predictor, paths, singly):
    for times in (2, 3, 5, 8):
        counts = np.zeros(3, int)
        for path, right in zip(paths[:ENLARGED], singly):
            found = predictor(Image.open(path).resize((640 * times, 480 * times)))
            matched = matches(right.boxes * times, right.labels, found.boxes, found.labels)
            counts += len(right.labels), len(found.labels), matched
        report(f'enlarged {times} times', *counts)


def main(run, bccd, out):
    names = (bccd / 'ImageSets/Main/test.txt').read_text().split()
    paths, predictor = [bccd / f'JPEGImages/{name}.jpg' for name in names], Predictor(run)
    singly = predictor(paths)
    mosaic(run, paths, singly, out)
    enlargements(predictor, paths, singly)


if __name__ == '__main__':
    main(*map(Path, sys.argv[1:]))
