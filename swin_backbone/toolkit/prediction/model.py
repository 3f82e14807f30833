"""A config and a checkpoint as a model, with the transforms that prepare an image for it."""

from __future__ import annotations

import copy
import logging
import warnings
from collections.abc import Sequence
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
from ..config.image_reader import ImageReader
from ..config.load import scope_of
from ..config.lookup import (
    classes_in,
    first_dataset,
    inference_split,
    is_segmenter,
    is_text_prompted,
    type_name,
)
from ..config.text_prompted import require_language_model
from ..data.images import standard_bands
from ..devices import is_out_of_memory
from ..iterables import evenly_spaced
from ..runs.checkpoints import require_whole_model
from ..runs.record import CheckpointRecord, DataRecord
from ..terminal import silenced
from . import prompts
from .pictures import displayable

_LABEL_TRANSFORMS = (
    'LoadAnnotations',
    'LoadPanopticAnnotations',
    'LoadTextAnnotations',
    'FilterAnnotations',
)
_VIDEO_SUFFIXES = tuple('.mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .wmv .flv .ts'.split())
ImageInput = Union[str, Path, np.ndarray, Image.Image]


class TrainedModel:
    """mmdet's or mmseg's model with its weights, its classes and its test pipeline.

    Args:
        prompt: What a model that reads text is to find, in place of its own classes.
    """

    def __init__(
        self,
        cfg: Config,
        checkpoint: str,
        device: torch.device,
        prompt: str | Sequence[str] | None = None,
    ) -> None:
        self.is_prompted = is_text_prompted(cfg)
        if prompt is not None and not self.is_prompted:
            raise UsageError(
                f'a prompt needs a model that reads text, such as Grounding DINO or GLIP, and '
                f'that of {cfg.filename} does not'
            )
        require_language_model(cfg)
        phrases = () if prompt is None else prompts.parse_prompt(prompt)
        split = inference_split(cfg)
        if split is None:
            raise UsageError(
                f'the config {cfg.filename} has no test_dataloader, whose pipeline says how to '
                'prepare an image'
            )
        dataset = copy.deepcopy(first_dataset(cfg, split))
        self.cfg, self.checkpoint, self.is_segmenter = cfg, checkpoint, is_segmenter(cfg)
        model = copy.deepcopy(cfg.model)
        model.pop('pretrained', None)
        if 'data_preprocessor' in cfg:  # as the Runner does
            model.setdefault('data_preprocessor', cfg.data_preprocessor)
        with scope_of(cfg), warnings.catch_warnings():
            warnings.filterwarnings('ignore', module='mmseg')  # about losses, which are not used
            self.reader = ImageReader(dataset.pipeline)
            later = self.reader.later_transforms
            self.transforms = [one for one in later if type_name(one) not in _LABEL_TRANSFORMS]
            self.pipeline = Compose(self.transforms)
            self.module = revert_sync_batchnorm(MODELS.build(model))
            content = load(checkpoint)
            require_whole_model(self.module, content, checkpoint)
            load_into(self.module, content)
            record = CheckpointRecord.of(content)
            names = list(phrases) or record.classes or _config_classes(dataset, checkpoint)
        if self.is_prompted:
            self.classes = tuple(map(str, names))
            self._check_prompt(is_given=prompt is not None)
        else:
            self.classes = _name_every_label(names, self.module)
        self._caption_prompt = dataset.get('caption_prompt')  # words around each class's name
        self.score_thr, self.image_sizes = record.score_thr, DataRecord.of(cfg).image_sizes
        self.module.to(device).eval()
        # Our reader gives BGR. The user's own is assumed to, if the model swaps its bands.
        preprocessing = model.get('data_preprocessor') or {}
        self.reads_bgr = self.reader.own_loader is None or bool(preprocessing.get('bgr_to_rgb'))
        self.swaps_bands = bool(preprocessing.get('bgr_to_rgb') or preprocessing.get('rgb_to_bgr'))

    def _check_prompt(self, is_given: bool) -> None:
        if not self.classes:
            raise UsageError(
                f'neither {self.checkpoint} nor its config names any classes. Say what to find '
                'with --prompt (in Python, prompt=)'
            )
        if is_given:
            prompts.require_distinct(self.module, self.classes)
        prompts.require_short_enough(self.module, self.classes)

    def read(self, image: ImageInput) -> np.ndarray:
        """Return (H, W, bands) for the pipeline, from a path, a PIL image or an RGB array."""
        if isinstance(image, (str, Path)):
            if str(image).lower().endswith(_VIDEO_SUFFIXES) and not self.reader.own_loader:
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
            takes_three = not self.reader.scaling or self.reader.scaling.bands == 3
            if image.shape[2] == 4 and takes_three and not self.reader.own_loader:
                image = standard_bands(image)  # without its alpha, before the colours are swapped
            if image.shape[2] == 3 and self.reads_bgr:
                image = image[..., ::-1]
        return self.reader(image)

    def picture(self, pixels: np.ndarray) -> np.ndarray:
        """Return what `read` gave, as RGB in 8 bits."""
        return displayable(pixels, is_bgr=self.reads_bgr)

    def batch(self, images: Sequence[np.ndarray]) -> dict:
        """Return the images after the test pipeline, as the model's `test_step` takes them."""
        return pseudo_collate([self._prepared(pixels) for pixels in images])

    def _prepared(self, pixels: np.ndarray) -> dict:
        shape = pixels.shape[:2]
        sizes = dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0))
        info = dict(img=pixels, img_path=None, img_id=0, caption_prompt=self._caption_prompt)
        try:
            prepared = self.pipeline(dict(info, **sizes))
        except cv2.error as error:
            if is_out_of_memory(error):
                raise
            message = f'an image of {shape[1]}x{shape[0]} is too thin to resize as the config asks'
            raise UsageError(message) from error
        if self.is_prompted:  # mmdet hashes the text, so it is a tuple
            prepared['data_samples'].set_metainfo(dict(text=self.classes, custom_entities=True))
        return prepared

    @torch.no_grad()
    def samples(self, images: Sequence[np.ndarray]) -> list[BaseDataElement]:
        """Return the toolbox's own prediction for each image."""
        if self.is_prompted and prompts.chunk_size(self.module):  # mmdet then takes one image
            return [self.module.test_step(self.batch([pixels]))[0] for pixels in images]
        return self.module.test_step(self.batch(images))

    @torch.no_grad()
    def feature_maps(self, pixels: np.ndarray) -> Sequence[torch.Tensor]:
        """Return the backbone's maps of the whole image, even if a segmenter slides over it."""
        batch = self.batch([pixels])
        height, width = batch['inputs'][0].shape[1:]
        image = self.module.data_preprocessor(batch, False)['inputs'][..., :height, :width]
        return self.module.backbone(image)

    def dataset(self, split: str, **overrides: object) -> BaseDataset | None:
        """Return a split's data set. None if there is none, or its files cannot be opened."""
        try:
            with scope_of(self.cfg), silenced():
                dataset = DATASETS.build(dict(first_dataset(self.cfg, split), **overrides))
            return dataset if Path(dataset.get_data_info(0)['img_path']).is_file() else None
        except Exception:  # the data is elsewhere now, which each kind of data set says in its way
            return None

    def image_paths(self, split: str, most: int) -> list[str]:
        """Return up to `most` images from all over a split. Empty if it cannot be opened."""
        dataset = self.dataset(split, pipeline=[])
        if dataset is None:
            return []
        return [dataset.get_data_info(i)['img_path'] for i in evenly_spaced(len(dataset), most)]


def _config_classes(dataset: ConfigDict, checkpoint: str) -> list[str]:
    log.once(logging.WARNING, f"{checkpoint} does not name its classes, so the config's are used")
    return classes_in(DATASETS.build(dict(dataset, pipeline=[], lazy_init=True)).metainfo)


def _name_every_label(names: list[str], module: nn.Module) -> tuple[str, ...]:
    """Return `names`, with made-up ones for any further label that the model can give."""
    counts = [getattr(part, 'num_classes', None) for part in module.modules()]
    count = max([one for one in counts if isinstance(one, int)], default=0)
    if getattr(module, 'out_channels', None) == 1:  # one logit, for label 1 against label 0
        count = 2
        if len(names) == 1:
            names = ['background', *names]
    return (*map(str, names), *(f'class {label}' for label in range(len(names), count)))
