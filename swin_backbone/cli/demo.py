"""Train a small Mask R-CNN on part of a real micrograph, and score and draw the rest."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ..errors import require
from ..files import replacing
from .options import add_cfg_options

EXAMPLE = 'swin-backbone demo --work-dir first-run'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--work-dir', type=Path, default=Path('work_dirs/demo'), help='for all files'
    )
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..toolkit.config import load_config, shipped_configs
    from ..toolkit.data import micrograph
    from ..toolkit.runs import jobs

    require('mmdet.models', 'The demo')
    print('Fetching the micrograph', flush=True)
    micrograph.write_dataset(args.work_dir / 'data')
    cfg = load_config(str(shipped_configs() / 'demo/mask-rcnn_micrograph.py'), args.cfg_options)
    cfg.work_dir, cfg.launcher = str(args.work_dir), 'none'
    runner = jobs.train(cfg, data=args.work_dir / 'data')

    scores = runner.message_hub.get_info('score_history')[-1][1]
    _draw(runner, args.work_dir / 'predictions.png')
    print(
        f'\nOn the held-out part: mask AP {scores.get("coco/segm_mAP", 0):.3f}, '
        f'mask AP50 {scores.get("coco/segm_mAP_50", 0):.3f}'
        f'\nPicture: {args.work_dir / "predictions.png"}'
    )


def _draw(runner: Any, path: Path) -> None:
    """Outlines, since the visualiser's captions would hide nuclei as small as these."""
    import torch
    from matplotlib import colormaps
    from matplotlib.figure import Figure
    from matplotlib.image import imread
    from pycocotools.mask import decode

    with torch.no_grad():
        (sample,) = runner.model.eval().val_step(next(iter(runner.val_dataloader)))
    found = sample.pred_instances[sample.pred_instances.scores > 0.5].masks.cpu().numpy()
    labelled = [
        decode(item['mask']) for item in runner.val_dataloader.dataset.get_data_info(0)['instances']
    ]
    figure = Figure(figsize=(10, 5.7), layout='constrained')
    panels = {
        f'Labelled: {len(labelled)} nuclei': labelled,
        f'Predicted: {len(found)} nuclei': found,
    }
    for axes, (title, masks) in zip(figure.subplots(2), panels.items()):
        axes.imshow(imread(sample.img_path), cmap='gray')
        for i, mask in enumerate(masks):
            axes.contour(mask, [0.5], colors=[colormaps['hsv'](i * 0.38 % 1)], linewidths=1.3)
        axes.set(title=f'{title}, in the part held out', xticks=[], yticks=[])
    with replacing(path) as partial:
        figure.savefig(partial)
