"""Whether an exported model gives the answers of mmdet's or mmseg's own prediction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...errors import UsageError
from ..prediction.model import TrainedModel
from ..prediction.results import Prediction, from_sample
from .preparation import Preparation, graph_input
from .runtime import run

# Rounding can tip a score over a threshold, or NMS the other way, so a few answers may differ.
LEAST_AGREEMENT = dict(objects=0.95, pixels=0.999)
BOX_TOLERANCE, SCORE_TOLERANCE, MASK_IOU = 0.1, 1e-3, 0.9


def check(model: TrainedModel, session: Any, paths: Sequence[Any]) -> str:
    """Compares with the toolbox's own prediction, and says how well they agree."""
    images = [graph_input(model, path) for path in paths]
    height, width = images[0].shape[:2]  # a data set may have one size, and the graph must not
    images.append(images[0][: height * 5 // 6 + 1, : width * 2 // 3 + 1].copy())
    same, total = np.sum([agreement(expected(model, x), run(session, x)) for x in images], 0)
    unit = 'pixels' if model.is_segmenter else 'objects'
    summary = (
        f'{same:,} of {total:,} {unit}, in {len(paths)} image{"s" * (len(paths) > 1)} and a crop'
    )
    if not total:
        raise UsageError(
            'the model finds nothing in these images, so the export cannot be checked. '
            'Give others with --images'
        )
    if same < LEAST_AGREEMENT[unit] * total:
        raise UsageError(
            f'ONNX Runtime agrees with PyTorch on only {summary}, so no file was written'
        )
    return summary


@torch.no_grad()
def expected(model: TrainedModel, image: np.ndarray) -> Prediction:
    """OpenCV resizes in fixed point, to within a grey level of the graph.

    That is checked by itself, and the model is then given the graph's pixels, so that the rest
    can be held to the precision of floats.
    """
    batch = model.batch([model.read(image)])
    theirs, ours = batch['inputs'][0], Preparation(model, image).pixels(torch.from_numpy(image))[0]
    if ours.shape != theirs.shape or not torch.allclose(ours, theirs.float(), 1e-3, 1):
        raise UsageError("the graph does not prepare an image as the config's pipeline does")
    (sample,) = model.module.test_step(dict(batch, inputs=[ours]))
    return from_sample(sample, model.classes, image.shape[:2], -1)


def agreement(right: Prediction, found: dict[str, np.ndarray]) -> tuple[int, int]:
    """How many pixels or objects are the same in both, and how many there are."""
    if right.label_map is not None:
        is_same = right.label_map.shape == found['label_map'].shape
        return is_same and int((right.label_map == found['label_map']).sum()), right.label_map.size
    same = set()
    for i, (box, score, label) in enumerate(zip(right.boxes, right.scores, right.labels)):
        is_near = np.abs(found['boxes'] - box).max(1) <= BOX_TOLERANCE * max(
            1, max(right.shape) / 1000
        )
        is_near &= (np.abs(found['scores'] - score) <= SCORE_TOLERANCE) & (found['labels'] == label)
        for j in set(np.flatnonzero(is_near)) - same:
            if right.masks is None or _is_same_mask(right.masks[i], found['masks'][j]):
                same.add(j)
                break
    return len(same), max(len(right.scores), len(found['scores']))


def _is_same_mask(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and (a & b).sum() >= MASK_IOU * (a | b).sum()
