"""Checking that an exported model gives the answers of mmdet's or mmseg's own prediction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from ...errors import UsageError
from ..prediction.model import TrainedModel
from ..prediction.results import Prediction, from_sample
from ..runtimes import Runtime
from ..wording import count_of
from .preprocessing import Preprocessing, graph_input

# Rounding or a tie can tip a score over a threshold, or NMS the other way, so a few answers may
# differ. That happens among few objects too: one may always differ, if this many agree.
LEAST_AGREEMENT = {'objects': 0.95, 'foreground pixels': 0.99}
LEAST_BESIDE_ONE = 5
BOX_TOLERANCE, SCORE_TOLERANCE, MASK_IOU = 0.1, 1e-3, 0.9


class AgreementCheck:
    """Holds PyTorch's answers on a few images, and compares a runtime's with them."""

    def __init__(self, model: TrainedModel, paths: Sequence[str]) -> None:
        self.images = [graph_input(model, path) for path in paths]
        height, width = self.images[0].shape[:2]  # a data set may have one size; the graph must not
        self.images.append(self.images[0][: height * 5 // 6 + 1, : width * 2 // 3 + 1].copy())
        self.expected = [_predict_in_pytorch(model, image) for image in self.images]
        self.unit = 'foreground pixels' if model.is_segmenter else 'objects'
        if not any(map(_has_findings, self.expected)):
            raise UsageError(
                'the model finds nothing in these images, so the export cannot be checked. '
                'Give others with --images'
            )

    def __call__(self, runtime: Runtime) -> tuple[bool, str]:
        """Return whether the runtime agrees well enough, and a text that says on how much."""
        same, total = np.sum([*map(_agreement, self.expected, map(runtime, self.images))], 0)
        most_agree = same >= LEAST_AGREEMENT[self.unit] * total
        all_but_one_agree = same >= max(total - 1, LEAST_BESIDE_ONE)
        images = count_of(len(self.images) - 1, 'image')
        amount = f'{same:,} of {total:,} {self.unit}, in {images} and a crop'
        return most_agree or all_but_one_agree, amount


def _has_findings(prediction: Prediction) -> bool:
    if prediction.label_map is None:
        return len(prediction.scores) > 0
    return np.ptp(prediction.label_map) > 0


@torch.no_grad()
def _predict_in_pytorch(model: TrainedModel, image: np.ndarray) -> Prediction:
    """Return PyTorch's prediction from the graph's resized pixels, so that floats can be compared.

    Those are OpenCV's, but some of its builds round otherwise. So they may differ by a grey level.
    """
    batch = model.batch([model.read(image)])
    of_pipeline = batch['inputs'][0].float()
    of_graph = Preprocessing(model, image).pixels(torch.from_numpy(image))[0]
    if of_graph.shape != of_pipeline.shape or not torch.allclose(of_graph, of_pipeline, 1e-3, 1):
        raise UsageError("the graph does not prepare an image as the config's pipeline does")
    (sample,) = model.module.test_step(dict(batch, inputs=[of_graph]))
    return from_sample(sample, model.classes, image.shape[:2], -1)


def _agreement(expected: Prediction, actual: dict[str, np.ndarray]) -> tuple[int, int]:
    """Return how many pixels or objects are the same in both, and how many there are."""
    if expected.label_map is not None:
        return same_pixels(expected.label_map, actual['label_map'])
    same: set[int] = set()
    tolerance = BOX_TOLERANCE * max(1, max(expected.shape) / 1000)
    for i, (box, score, label) in enumerate(zip(expected.boxes, expected.scores, expected.labels)):
        is_near = np.abs(actual['boxes'] - box).max(1) <= tolerance
        is_near &= np.abs(actual['scores'] - score) <= SCORE_TOLERANCE
        is_near &= actual['labels'] == label
        for j in set(np.flatnonzero(is_near).tolist()) - same:
            if expected.masks is None or _is_same_mask(expected.masks[i], actual['masks'][j]):
                same.add(j)
                break
    return len(same), max(len(expected.scores), len(actual['scores']))


def same_pixels(expected: np.ndarray, actual: np.ndarray) -> tuple[int, int]:
    """Count outside the commonest class: where objects are few, a blank map would nearly agree."""
    if expected.shape != actual.shape:
        return 0, expected.size
    background = np.bincount(expected.ravel()).argmax()
    counted = (expected != background) | (actual != background)
    return int((expected == actual)[counted].sum()), int(counted.sum())


def _is_same_mask(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and (a & b).sum() >= MASK_IOU * (a | b).sum()
