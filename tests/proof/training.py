"""Trains a detector through `tools/dist_train.sh` with `--amp`, resumes it, and checks the run."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from swin_backbone import checkpoint

from ..helpers import ROOT, free_port

GPUS = torch.cuda.device_count() if torch.cuda.is_available() else 0
RANKS = 2 if GPUS > 1 else 1
MODELS = {'mask-rcnn': 'mask-rcnn_swin-t_1x_coco.py', 'dino': 'dino_swin-t_12e_coco.py'}
# The shipped Swin-T model, on a schedule short enough to learn from random weights.
CONFIG = """
_base_ = {base!r}
model = dict(backbone=dict(init_cfg=None))
train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters={steps}, val_interval=1000)
loading = dict(num_workers={workers}, persistent_workers=False)
train_dataloader = dict(loading, sampler=dict(type='InfiniteSampler'))
val_dataloader = test_dataloader = loading
param_scheduler = [dict(type='LinearLR', start_factor=0.1, by_epoch=False, end={warm_up})]
default_hooks = dict(logger=dict(interval=1), checkpoint=dict(by_epoch=False, interval=1000))
log_processor = dict(by_epoch=False, window_size=1)
randomness = dict(seed=0)
"""
# A CPU gets the same model with little to do.
LIGHTER = {}
LIGHTER['dino'] = """
model.update(
    num_queries=20,
    encoder=dict(num_layers=1),
    decoder=dict(num_layers=2),
    test_cfg=dict(max_per_img=10),
)
"""
LIGHTER['mask-rcnn'] = """
model.update(
    train_cfg=dict(rpn_proposal=dict(max_per_img=20), rcnn=dict(sampler=dict(num=8))),
    test_cfg=dict(rpn=dict(max_per_img=10), rcnn=dict(max_per_img=3)),
)
"""


def write_shapes(root, side):
    """Write a COCO folder of triangles and squares, in images of many proportions."""
    random = np.random.default_rng(0)
    for split, count in (('train', 64), ('val', 8 if GPUS else 2)):
        (root / 'images' / split).mkdir(parents=True)
        images, objects = [], []
        for number in range(count):
            height = int(side * random.uniform(0.6, 1))
            picture = Image.fromarray(random.integers(0, 80, (height, side, 3), dtype=np.uint8))
            for kind, corners in enumerate((3, 4)):
                radius = side * random.uniform(0.1, 0.2)
                centre = random.uniform(radius, [side / 2 - radius, height - radius])
                angles = random.uniform(0, 6) + np.arange(corners) * 2 * np.pi / corners
                points = (
                    centre + [kind * side / 2, 0] + radius * np.c_[np.cos(angles), np.sin(angles)]
                )
                outline, colour = points.ravel().tolist(), random.integers(150, 255, 3).tolist()
                ImageDraw.Draw(picture).polygon(outline, tuple(colour))
                box = [*points.min(0), *np.ptp(points, axis=0)]
                shape = dict(bbox=box, area=box[2] * box[3], segmentation=[outline])
                objects.append(
                    dict(id=len(objects) + 1, image_id=number, category_id=kind, **shape)
                )
            picture.save(root / 'images' / split / f'{number}.png')
            images.append(dict(id=number, file_name=f'{number}.png', width=side, height=height))
        kinds = [dict(id=0, name='triangle'), dict(id=1, name='square')]
        content = dict(images=images, annotations=objects, categories=kinds)
        (root / f'{split}.json').write_text(json.dumps(content))


def train(config, *options):
    """Run the launcher, and return what it printed."""
    command = ['bash', ROOT / 'tools/dist_train.sh', config, RANKS, *options]
    env = dict(os.environ, PORT=str(free_port()), MASTER_ADDR='127.0.0.1', NCCL_DEBUG='VERSION')
    env.update(NNODES='1', NODE_RANK='0')
    streams = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors='replace')
    lines = []
    with subprocess.Popen(list(map(str, command)), env=env, **streams) as process:
        for line in process.stdout:
            print(line, end='')
            lines.append(line)
    assert process.returncode == 0, f'the launcher ended with status {process.returncode}'
    return ''.join(lines)


def main(model, folder):
    signal.signal(signal.SIGINT, lambda *_: None)  # the launcher gets it too, and ends the ranks
    steps, side = (100, 512) if GPUS else (5, 64)
    if model == 'dino':  # a step takes longer, and the map must have a pixel for each query
        steps, side = (60, 512) if GPUS else (15, 128)
    data, config, run = folder / 'data', folder / f'{model}.py', folder / 'run'
    write_shapes(data, side)
    base = str(ROOT / 'configs/mmdet' / MODELS[model])
    text = CONFIG.format(base=base, steps=steps, warm_up=steps // 5 + 1, workers=2 if GPUS else 0)
    config.write_text(text if GPUS else text + LIGHTER[model])

    first = train(config, '--data', data, '--size', side, '--work-dir', run, '--amp')
    second = train(run, '--resume', '--cfg-options', f'train_cfg.max_iters={2 * steps}')

    is_recent = GPUS and torch.cuda.get_device_capability() >= (8, 0)
    for output in (first, second):
        assert f'Mixed precision, in {"bf16" if is_recent or not GPUS else "fp16"}' in output
        assert not is_recent or (
            'Swin runs the triton' in output and 'not the triton' not in output
        )
        assert model != 'dino' or ('deformable attention' in output and 'own code' not in output)
    assert f'Resuming after step {steps}' in second
    saved = checkpoint.load(run / f'iter_{2 * steps}.pth')
    updates = max(int(state['step']) for state in saved['optimizer']['state'].values())
    # A scaled loss skips the steps that overflow.
    assert updates == 2 * steps or (GPUS and not is_recent and updates > steps), updates

    files = sorted(run.glob('*/vis_data/scalars.json'))
    logged = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    losses = [entry['loss'] for entry in logged if 'loss' in entry]
    assert len(losses) == 2 * steps and np.isfinite(losses).all(), losses
    start, end = np.mean(losses[: steps // 5 + 1]), np.mean(losses[-steps // 5 - 1 :])
    print(f'{RANKS} rank(s), {updates} updates. The loss went from {start:.2f} to {end:.2f}')
    assert end < 0.8 * start, 'the loss has not fallen'


if __name__ == '__main__':
    main(sys.argv[1], Path(sys.argv[2]))
