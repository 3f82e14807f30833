"""`swin_backbone.Predictor`: a trained model that takes images of any size."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image

from ... import log, processor
from ...errors import UsageError
from ..acceleration import accelerate_model
from ..autocast import mix_precision
from ..devices import choose_device, has_bf16
from ..iterables import batched
from ..runs.opening import open_trained
from . import pictures, tiles
from .detection_caps import DetectionCap
from .model import ImageInput, TrainedModel
from .results import Prediction, from_sample, resized
from .scale_search import ScaleSearch
from .views import View, ViewPlanner

GPU_BATCH = 4


class Predictor:
    """A trained detector or segmenter. Call it with an image, or with a list of them.

    An image is a path, a PIL image, or an array (H, W) or (H, W, bands) whose three bands are RGB.

    Args:
        run: A run's directory, or a config file.
        checkpoint: By default the run's best, or else its last.
        device: By default CUDA, if there is any.
        score_thr: Objects that score no more than this are left out. By default, the threshold
            that validation chose for these weights, or else 0.3.
        tile: A side, or (width, height), of the tiles to cut every larger image into; 0 for none.
        scale: The factor, at most 1, to shrink every image by before it is cut. 'fit' shrinks each
            image that is far larger than the training images to their size. Without `tile` and
            `scale`, both are chosen for each such image.
        batch_size: How many images or tiles of one size go through the model together.
            By default 1 on a CPU, and 4 elsewhere.
        prompt: What Grounding DINO or GLIP is to find: a list of phrases, or one string with commas
            between them. They become `classes`. By default, the classes that it was trained on.
        amp: Compute in 16 bits: bf16, or fp16 on an older GPU. A CPU must have bf16.
        cfg_options: Overrides of the config, as in `{'model.test_cfg.rcnn.max_per_img': 500}`.
            `{'accelerate': False}` leaves the model's modules as the toolbox builds them.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        checkpoint: str | os.PathLike[str] | None = None,
        *,
        device: str | torch.device | None = None,
        score_thr: float | None = None,
        tile: int | tuple[int, int] | None = None,
        scale: float | Literal['fit'] | None = None,
        batch_size: int | None = None,
        prompt: str | Sequence[str] | None = None,
        amp: bool = False,
        cfg_options: dict[str, Any] | None = None,
    ) -> None:
        if score_thr is not None and not 0 <= score_thr <= 1:
            raise UsageError(f'score_thr must be from 0 to 1, got {score_thr:g}')
        if batch_size is not None and batch_size < 1:
            raise UsageError(f'batch_size must be at least 1, got {batch_size}')
        device = choose_device(device)
        cfg_options = cfg_options or {}
        if cfg_options.get('mixed_precision') and not amp:
            raise UsageError('to predict in mixed precision, give --amp (in Python, amp=True)')
        cfg, weights = open_trained(run, checkpoint, cfg_options)
        self.dtype = _16_bit_type(device, cfg.get('mixed_precision')) if amp else torch.float32
        self.model = TrainedModel(cfg, weights, device, prompt)
        if amp:
            mix_precision(self.model.module, device.type, self.dtype)
        accelerate_model(self.model.module, self.model.cfg)
        self.classes = self.model.classes
        self.view_planner = ViewPlanner(self.model, tile, scale)
        self.score_thr = self.model.score_thr if score_thr is None else score_thr
        self._scale_search = ScaleSearch(self.model)
        self._batch_size = batch_size or (1 if device.type == 'cpu' else GPU_BATCH)

        module = self.model.module
        test_cfg = getattr(getattr(module, 'roi_head', module), 'test_cfg', None) or {}
        self._cap = DetectionCap(module, cfg_options)
        if hasattr(module, 'roi_head') and 'score_thr' in test_cfg:
            # The mask head then skips the objects that would be left out anyway.
            test_cfg['score_thr'] = max(test_cfg['score_thr'], self.score_thr)

    def __call__(self, images: ImageInput | Iterable[ImageInput]) -> Any:
        """Return a `Prediction` for one image; a list for several, or for (N, H, W, bands)."""
        is_one = isinstance(images, (str, bytes)) or getattr(images, 'ndim', 4) != 4
        if is_one or not isinstance(images, Iterable):
            return self([images])[0]  # type: ignore[list-item]
        return list(self.predict_pixels(map(self.model.read, images)))

    def draw(self, image: ImageInput, prediction: Prediction) -> Image.Image:
        """Return the image with the prediction's outlines on it."""
        pixels = self.model.read(image)
        if pixels.shape[:2] != prediction.shape:
            raise UsageError(f'the prediction has shape {prediction.shape}, not {pixels.shape[:2]}')
        return pictures.draw(self.model.picture(pixels), prediction)

    def predict_pixels(self, images: Iterable[np.ndarray]) -> Iterator[Prediction]:
        """Yield a prediction for each array that `model.read` gave, shrunk or tiled if large."""
        for batch in batched(images, self._batch_size):
            yield from self.predict_views(batch, [*map(self.view, batch)])

    def view(self, pixels: np.ndarray) -> View:
        """Return the scale and the tiles that suit an array that `model.read` gave."""
        return self._scale_search.best_view(pixels, self.view_planner.views(pixels))

    def predict_views(self, images: list[np.ndarray], views: list[View]) -> Iterator[Prediction]:
        """Yield a prediction for each array, seen in the view that is given for it."""
        parts = self._predict_whole(
            shrunk[y1:y2, x1:x2]
            for shrunk, view in zip(map(View.shrink, views, images), views)
            for x1, y1, x2, y2 in view.tiles
        )
        for pixels, (scale, shape, layout) in zip(images, views):
            prediction = tiles.merge(itertools.islice(parts, len(layout)), layout, shape)
            prediction.scale, prediction.tiles = scale, len(layout)
            yield resized(prediction, pixels.shape[:2])

    def _predict_whole(self, pieces: Iterable[np.ndarray]) -> Iterator[Prediction]:
        # Only equal sizes share a batch: padding would make a result depend on its neighbours.
        for shape, alike in itertools.groupby(pieces, lambda pixels: pixels.shape[:2]):
            for batch in batched(alike, self._batch_size):
                for pixels, sample in zip(batch, self.model.samples(batch)):
                    prediction = from_sample(sample, self.classes, shape, self.score_thr)
                    yield self._uncapped(pixels, prediction)

    def _uncapped(self, pixels: np.ndarray, prediction: Prediction) -> Prediction:
        """Return the prediction, made again with a higher cap while its objects fill the cap."""
        if self._cap.most is None:
            return prediction
        most = self._cap.most
        for factor in self._cap.factors:
            if not self._fills(prediction, most):
                break
            with self._cap.raised(factor):
                (sample,) = self.model.samples([pixels])
            prediction = from_sample(sample, self.classes, prediction.shape, self.score_thr)
            most = self._cap.most * factor
        if self._fills(prediction, most):
            log.once(
                logging.WARNING,
                f'An image has {most} objects, the most that max_per_img '
                "in the config's model.test_cfg allows, so some may be missing",
            )
        return prediction

    def _fills(self, prediction: Prediction, cap: int) -> bool:
        """Whether `cap` objects were found. With no threshold, any image has that many."""
        threshold = self.score_thr or self.model.score_thr
        return np.count_nonzero(prediction.scores > threshold) == cap


def _16_bit_type(device: torch.device, setting: object) -> torch.dtype:
    """Return the type that `test --amp` takes. `setting` is the config's `mixed_precision`."""
    if device.type == 'cuda':
        return torch.bfloat16 if has_bf16(device) and setting != 'fp16' else torch.float16
    if has_bf16(device):
        return torch.bfloat16
    if device.type == 'cpu':
        raise UsageError(
            f'--amp (in Python, amp=True) needs a CPU with bf16 instructions, such as AVX512-BF16 '
            f'or AMX. This one, {processor.name()}, has none, and is faster in fp32'
        )
    raise UsageError(f'--amp (in Python, amp=True) needs a CPU or a CUDA GPU, and not {device}')
