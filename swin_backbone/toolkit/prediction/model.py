"""A config and a checkpoint as a model, with the steps that take an image to it."""

from __future__ import annotations

import copy
import io
import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Union

import cv2
import numpy as np
import torch
from mmengine.config import Config, ConfigDict
from mmengine.dataset import BaseDataset, Compose, pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS
from mmengine.structures import BaseDataElement
from PIL import Image, ImageOps
from torch import nn

from ... import log
from ...errors import UsageError
from ...openmmlab.internals import load_into
from ...openmmlab.loaders import load
from ..config.image_reader import ImageReader, picture
from ..config.load import scope_of
from ..config.lookup import is_segmenter, leaf_datasets, type_name
from ..data.images import with_bands
from ..runs.checkpoints import classes_of, require_whole_model, score_thr_of

_LABEL_STEPS = ('LoadAnnotations', 'LoadPanopticAnnotations', 'FilterAnnotations')
_VIDEOS = ('.mp4', '.m4v', '.mov', '.avi', '.mkv', '.webm', '.mpg', '.mpeg', '.wmv', '.flv', '.ts')
Picture = Union[str, Path, np.ndarray, Image.Image]


class TrainedModel:
    """mmdet's or mmseg's model with its weights, its classes and its test pipeline."""

    def __init__(self, cfg: Config, checkpoint: str, device: torch.device) -> None:
        loader = cfg.get('test_dataloader') or cfg.get('val_dataloader')
        if not loader:
            raise UsageError(
                f'the config {cfg.filename} has no test_dataloader, whose pipeline says how to '
                'prepare an image'
            )
        dataset = leaf_datasets(copy.deepcopy(loader.dataset))[0]
        self.cfg, self.checkpoint, self.is_segmenter = cfg, checkpoint, is_segmenter(cfg)
        model = copy.deepcopy(cfg.model)
        model.pop('pretrained', None)
        if 'data_preprocessor' in cfg:  # as the Runner does
            model.setdefault('data_preprocessor', cfg.data_preprocessor)
        with scope_of(cfg), warnings.catch_warnings():
            warnings.filterwarnings('ignore', module='mmseg')  # about losses, which are not used
            self.reader = ImageReader(dataset.pipeline)
            self.steps = [step for step in self.reader.rest if type_name(step) not in _LABEL_STEPS]
            self.pipeline = Compose(self.steps)
            self.module = revert_sync_batchnorm(MODELS.build(model))
            content = load(checkpoint)
            require_whole_model(self.module, content, checkpoint)
            load_into(self.module, content)
            self.classes = _classes(content, dataset, self.module, checkpoint)
        self.score_thr = score_thr_of(content)
        self.module.to(device).eval()
        # Our reader gives BGR. A loader of the user's is taken to, if the model swaps its bands.
        preprocessing = model.get('data_preprocessor') or {}
        self.reads_bgr = self.reader.own_loader is None or bool(preprocessing.get('bgr_to_rgb'))
        self.swaps_bands = bool(preprocessing.get('bgr_to_rgb') or preprocessing.get('rgb_to_bgr'))

    def read(self, image: Picture) -> np.ndarray:
        """The pixels of a path, a PIL image or an RGB array: (H, W, bands) for the pipeline."""
        if isinstance(image, (str, Path)):
            if str(image).lower().endswith(_VIDEOS) and not self.reader.own_loader:
                advice = 'Save its frames as images first, with ffmpeg for example'
                raise UsageError(f'{image} is a video, and only images are read. {advice}')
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

    def picture(self, pixels: np.ndarray) -> np.ndarray:
        """What `read` gave, as RGB in 8 bits."""
        is_bgr = self.reads_bgr or pixels.shape[2] != 3
        return picture(pixels)[..., ::-1] if is_bgr else picture(pixels)

    def batch(self, images: Sequence[np.ndarray]) -> dict:
        """The images after the test pipeline, as the model's `test_step` takes them."""
        return pseudo_collate([self._prepared(pixels) for pixels in images])

    def _prepared(self, pixels: np.ndarray) -> dict:
        shape = pixels.shape[:2]
        sizes = dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0))
        try:
            return self.pipeline(dict(img=pixels, img_path=None, img_id=0, **sizes))
        except cv2.error as error:
            message = f'an image of {shape[1]}x{shape[0]} is too thin to resize as the config asks'
            raise UsageError(message) from error

    @torch.no_grad()
    def samples(self, images: Sequence[np.ndarray]) -> list[BaseDataElement]:
        """The toolbox's own prediction for each image."""
        return self.module.test_step(self.batch(images))

    @torch.no_grad()
    def feature_maps(self, pixels: np.ndarray) -> Sequence[torch.Tensor]:
        """The backbone's maps of the whole image, unpadded, even if a segmenter slides over it."""
        batch = self.batch([pixels])
        height, width = batch['inputs'][0].shape[1:]
        image = self.module.data_preprocessor(batch, False)['inputs'][..., :height, :width]
        return self.module.backbone(image)

    def dataset(self, split: str, **overrides: object) -> BaseDataset | None:
        """The config's data set. None if it has no such split, or its files cannot be opened."""
        try:
            with scope_of(self.cfg), redirect_stdout(io.StringIO()):  # pycocotools prints
                part = leaf_datasets(self.cfg[f'{split}_dataloader'].dataset)[0]
                dataset = DATASETS.build(dict(part, **overrides))
            return dataset if Path(dataset.get_data_info(0)['img_path']).is_file() else None
        except Exception:  # the data is elsewhere now, which each kind of data set says in its way
            return None

    def image_paths(self, split: str, most: int) -> list[str]:
        """Up to `most` images from all over a split. Empty if it cannot be opened."""
        if (dataset := self.dataset(split, pipeline=[])) is None:
            return []
        return [dataset.get_data_info(i)['img_path'] for i in spread(len(dataset), most)]


def spread(count: int, most: int) -> list[int]:
    """Up to `most` indices below `count`, evenly apart."""
    return [i * count // min(count, most) for i in range(min(count, most))]


def _classes(content: dict, dataset: ConfigDict, module: nn.Module, source: str) -> tuple[str, ...]:
    """A name for every label that the model can give: the checkpoint's, or else the config's."""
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
