"""Whether an exported model gives the answers of mmdet's or mmseg's own prediction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from ...errors import UsageError
from ..prediction.model import TrainedModel
from ..prediction.results import Prediction, from_sample
from ..runtimes import Runtime
from .preprocessing import Preparation, graph_input

# Rounding or a tie can tip a score over a threshold, or NMS the other way, so a few answers may
# differ. That happens among few objects too: one may always differ, if this many agree.
LEAST_AGREEMENT = {'objects': 0.95, 'foreground pixels': 0.99}
LEAST_BESIDE_ONE = 5
BOX_TOLERANCE, SCORE_TOLERANCE, MASK_IOU = 0.1, 1e-3, 0.9


class Check:
    """Holds PyTorch's answers on a few images, and compares a runtime's with them."""

    def __init__(self, model: TrainedModel, paths: Sequence[str]) -> None:
        self.images = [graph_input(model, path) for path in paths]
        height, width = self.images[0].shape[:2]  # a data set may have one size; the graph must not
        self.images.append(self.images[0][: height * 5 // 6 + 1, : width * 2 // 3 + 1].copy())
        self.right = [_expected(model, image) for image in self.images]
        self.unit = 'foreground pixels' if model.is_segmenter else 'objects'
        found = (len(x.scores) if x.label_map is None else np.ptp(x.label_map) for x in self.right)
        if not any(found):
            raise UsageError(
                'the model finds nothing in these images, so the export cannot be checked. '
                'Give others with --images'
            )

    def __call__(self, runtime: Runtime) -> tuple[bool, str]:
        """Whether the runtime agrees well enough, and on how much."""
        same, total = np.sum([*map(_agreement, self.right, map(runtime, self.images))], 0)
        where = f'{len(self.images) - 1} image{"s" * (len(self.images) > 2)} and a crop'
        is_enough = same >= LEAST_AGREEMENT[self.unit] * total
        is_enough |= same >= max(total - 1, LEAST_BESIDE_ONE)
        return is_enough, f'{same:,} of {total:,} {self.unit}, in {where}'


@torch.no_grad()
def _expected(model: TrainedModel, image: np.ndarray) -> Prediction:
    """PyTorch's prediction from the graph's own resized pixels, so that floats can be compared.

    OpenCV resizes in fixed point. That is checked by itself, to within a grey level of the graph.
    """
    batch = model.batch([model.read(image)])
    theirs, ours = batch['inputs'][0], Preparation(model, image).pixels(torch.from_numpy(image))[0]
    if ours.shape != theirs.shape or not torch.allclose(ours, theirs.float(), 1e-3, 1):
        raise UsageError("the graph does not prepare an image as the config's pipeline does")
    (sample,) = model.module.test_step(dict(batch, inputs=[ours]))
    return from_sample(sample, model.classes, image.shape[:2], -1)


def _agreement(right: Prediction, found: dict[str, np.ndarray]) -> tuple[int, int]:
    """How many pixels or objects are the same in both, and how many there are."""
    if right.label_map is not None:
        return _same_pixels(right.label_map, found['label_map'])
    same: set[int] = set()
    tolerance = BOX_TOLERANCE * max(1, max(right.shape) / 1000)
    for i, (box, score, label) in enumerate(zip(right.boxes, right.scores, right.labels)):
        is_near = np.abs(found['boxes'] - box).max(1) <= tolerance
        is_near &= (np.abs(found['scores'] - score) <= SCORE_TOLERANCE) & (found['labels'] == label)
        for j in set(np.flatnonzero(is_near).tolist()) - same:
            if right.masks is None or _is_same_mask(right.masks[i], found['masks'][j]):
                same.add(j)
                break
    return len(same), max(len(right.scores), len(found['scores']))


def _same_pixels(right: np.ndarray, found: np.ndarray) -> tuple[int, int]:
    """Count outside the commonest class: where objects are few, a blank map would nearly agree."""
    if right.shape != found.shape:
        return 0, right.size
    background = np.bincount(right.ravel()).argmax()
    counted = (right != background) | (found != background)
    return int((right == found)[counted].sum()), int(counted.sum())


def _is_same_mask(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and (a & b).sum() >= MASK_IOU * (a | b).sum()
