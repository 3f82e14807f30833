"""A config and a checkpoint as a model, with the steps that take an image to it."""

from __future__ import annotations

import copy
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS
from mmengine.runner.checkpoint import _load_checkpoint_to_model
from PIL import Image, ImageOps

from ... import log
from ...errors import UsageError
from ...openmmlab.loaders import load
from ..config.load import scope_of
from ..config.reader import ImageReader
from ..config.tree import is_segmenter, leaf_datasets, type_name
from ..data.images import with_bands
from ..runs.checkpoints import classes_of, require_whole_model

_LABEL_STEPS = ('LoadAnnotations', 'LoadPanopticAnnotations', 'FilterAnnotations')


class TrainedModel:
    def __init__(self, cfg: Config, checkpoint: str, device: torch.device) -> None:
        loader = cfg.get('test_dataloader') or cfg.get('val_dataloader')
        if not loader:
            raise UsageError(
                f'the config {cfg.filename} has no test_dataloader, whose pipeline says how to '
                'prepare an image'
            )
        dataset = leaf_datasets(copy.deepcopy(loader.dataset))[0]
        self.cfg, self.is_segmenter = cfg, is_segmenter(cfg)
        with scope_of(cfg), warnings.catch_warnings():
            warnings.filterwarnings('ignore', module='mmseg')  # about losses, which are not used
            self.reader = ImageReader(dataset.pipeline)
            self.steps = [step for step in self.reader.rest if type_name(step) not in _LABEL_STEPS]
            self.pipeline = Compose(self.steps)
            self.module = revert_sync_batchnorm(MODELS.build(_model_config(cfg)))
            content = load(checkpoint)
            require_whole_model(self.module, content, checkpoint)
            _load_checkpoint_to_model(self.module, content)
            self.classes = _classes(content, dataset, self.module, checkpoint)
        self.module.to(device).eval()
        # Our reader gives BGR. A loader of the user's is taken to, if the model swaps its bands.
        swaps = (cfg.model.get('data_preprocessor') or {}).get('bgr_to_rgb')
        self.reads_bgr = self.reader.own_loader is None or bool(swaps)

    def read(self, image: Any) -> np.ndarray:
        """A path, a PIL image or an RGB array -> (H, W, bands) as the pipeline takes it."""
        if isinstance(image, (str, Path)):
            return self.reader(Path(image).expanduser())
        if isinstance(image, Image.Image):
            is_deep = image.mode.startswith(('I', 'F'))
            image = ImageOps.exif_transpose(image)
            image = np.asarray(image if is_deep else image.convert('RGB'))
        if not isinstance(image, np.ndarray):
            raise UsageError(
                f'an image is a path, a NumPy array or a PIL image, not {type(image).__name__}'
            )
        if image.ndim == 3 and image.size:
            takes_three = not self.reader.scaling or len(self.reader.scaling.low) == 3
            if image.shape[2] == 4 and takes_three and not self.reader.own_loader:
                image = with_bands(image)  # without its alpha, before the colours are swapped
            if image.shape[2] == 3 and self.reads_bgr:
                image = image[..., ::-1]
        return self.reader(image)

    def batch(self, images: Sequence[np.ndarray]) -> dict[str, Any]:
        return pseudo_collate([self._prepared(pixels) for pixels in images])

    def _prepared(self, pixels: np.ndarray) -> dict[str, Any]:
        shape = pixels.shape[:2]
        sizes = dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0))
        try:
            return self.pipeline(dict(img=pixels, img_path=None, img_id=0, **sizes))
        except cv2.error as error:
            raise UsageError(
                f'an image of {shape[1]}x{shape[0]} is too thin to resize as the config asks'
            ) from error

    @torch.no_grad()
    def samples(self, images: Sequence[np.ndarray]) -> list[Any]:
        return self.module.test_step(self.batch(images))

    @torch.no_grad()
    def feature_maps(self, pixels: np.ndarray) -> Sequence[torch.Tensor]:
        # A pass of its own, without padding: a segmenter that slides shows the backbone only crops.
        batch = self.batch([pixels])
        height, width = batch['inputs'][0].shape[1:]
        image = self.module.data_preprocessor(batch, False)['inputs'][..., :height, :width]
        return self.module.backbone(image)


def _model_config(cfg: Config) -> Any:
    model = copy.deepcopy(cfg.model)
    model.pop('pretrained', None)
    if 'data_preprocessor' in cfg:  # as the Runner does
        model.setdefault('data_preprocessor', cfg.data_preprocessor)
    return model


def _classes(content: dict, dataset: Any, module: Any, source: str) -> tuple[str, ...]:
    names = classes_of(content)
    if not names:
        log.once(logging.WARNING, f"{source} does not name its classes, so the config's are used")
        unopened = DATASETS.build(dict(dataset, pipeline=[], lazy_init=True))
        names = classes_of(dict(meta=unopened.metainfo))
    counts = [getattr(part, 'num_classes', None) for part in module.modules()]
    count = max([n for n in counts if isinstance(n, int)], default=0)
    if getattr(module, 'out_channels', None) == 1:  # one logit, for label 1 against label 0
        names, count = ['background', *names] if len(names) == 1 else names, 2
    return (*map(str, names), *(f'class {label}' for label in range(len(names), count)))
