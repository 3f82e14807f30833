"""`swin-backbone demo`: a short training on one real micrograph, and a picture of the result."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.image import imread
from mmengine.runner import Runner
from pycocotools.mask import decode

from .config.load import shipped_configs
from .data import micrograph
from .overwriting import output_file, require_replaceable
from .request import TrainRequest
from .training.train import train
from .training.validation import validation_history


def run_demo(work_dir: Path, **flags: Any) -> None:
    """Fetch the data, train, and report. `flags` are those of a `TrainRequest`."""
    require_replaceable([work_dir / 'predictions.png'])
    print('Fetching the micrograph', flush=True)
    micrograph.write_dataset(work_dir / 'data')
    config = str(shipped_configs() / 'demo/mask-rcnn_micrograph.py')
    runner = train(TrainRequest(config, [work_dir / 'data'], work_dir=str(work_dir), **flags))

    _, metrics = validation_history(runner)[-1]
    _draw(runner, work_dir / 'predictions.png')
    print(
        f'\nOn the held-out part: mask AP {metrics.get("coco/segm_mAP", 0):.3f}, '
        f'mask AP50 {metrics.get("coco/segm_mAP_50", 0):.3f}'
        f'\nPicture: {work_dir / "predictions.png"}'
    )


def _draw(runner: Runner, path: Path) -> None:
    """Draw labels and predictions as outlines: captions would hide nuclei as small as these."""
    with torch.no_grad():
        (sample,) = runner.model.eval().val_step(next(iter(runner.val_dataloader)))
    predicted = sample.pred_instances[sample.pred_instances.scores > 0.5].masks.cpu().numpy()
    labelled = [
        decode(one['mask']) for one in runner.val_dataloader.dataset.get_data_info(0)['instances']
    ]
    figure = Figure(figsize=(10, 5.7), layout='constrained')
    panels = {
        f'Labelled: {len(labelled)} nuclei': labelled,
        f'Predicted: {len(predicted)} nuclei': predicted,
    }
    for axes, (title, masks) in zip(figure.subplots(2), panels.items()):
        axes.imshow(imread(sample.img_path), cmap='gray')
        for i, mask in enumerate(masks):
            axes.contour(mask, [0.5], colors=[colormaps['hsv'](i * 0.38 % 1)], linewidths=1.3)
        axes.set(title=f'{title}, in the part held out', xticks=[], yticks=[])
    with output_file(path) as partial:
        figure.savefig(partial)
