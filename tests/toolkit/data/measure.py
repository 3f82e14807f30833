"""python -m tests.toolkit.data.measure ANNOTATIONS: the time and memory that `--data` takes.

The data is one COCO file of 12-point polygons, 20 to an image. The images are 64x48, so that the
labels are what is measured.
"""

import json
import math
import resource
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image


def write(root, count):
    images = [dict(id=n, file_name=f'{n}.png', width=64, height=48) for n in range(count // 20)]
    Image.new('RGB', (64, 48)).save(root / '0.png')
    png = (root / '0.png').read_bytes()
    for image in images:  # with endings of their own, or they would be copies of one photo
        (root / image['file_name']).write_bytes(png + b'%d' % image['id'])
    ring = [round(20 + 9 * f(n * math.pi / 6), 2) for n in range(12) for f in (math.cos, math.sin)]
    rest = json.dumps(dict(category_id=1, bbox=[11.5] * 4, area=240.5, segmentation=[ring]))[1:]
    with (root / 'train.json').open('w') as file:
        file.write(json.dumps(dict(images=images, categories=[dict(id=1, name='nucleus')]))[:-1])
        for n in range(count):
            file.write(', ' if n else ', "annotations": [')
            file.write(f'{{"id": {n + 1}, "image_id": {n // 20}, {rest}')
        file.write(']}')


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(count):
    from mmengine.registry import DATASETS, init_default_scope

    from swin_backbone.toolkit.config.load import require_toolbox, shipped_configs
    from swin_backbone.toolkit.runs.opening import load_config
    from tests.toolkit.data.preparing import prepare

    cfg = load_config(str(shipped_configs() / 'demo/mask-rcnn_nuclei.py'))
    require_toolbox(cfg)
    init_default_scope('mmdet')
    DATASETS.get('mmdet.CocoDataset')  # imports are not measured
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as output:
        write(Path(data), count)
        megabytes = peak_megabytes()
        steps = {
            'check': lambda: prepare(cfg, Path(data), None, Path(output)),
            "then mmdet's data set": lambda: DATASETS.build(cfg.train_dataloader.dataset),
        }
        for name, step in steps.items():
            start = time.process_time()
            step()
            seconds, grown = time.process_time() - start, peak_megabytes() - megabytes
            print(f'{name}: {seconds:.1f} s of processor time; the peak has grown {grown:.0f} MB')


if __name__ == '__main__':
    main(int(sys.argv[1]))
