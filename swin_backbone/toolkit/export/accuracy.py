"""Refusing a quantized file that has lost more of its accuracy than the user accepts."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch

from ...errors import UsageError
from .agreement import same_pixels

Outputs = Mapping[str, np.ndarray]
_SAME_IOU, _SAME_SCORE = 0.5, 0.25  # for an object to be found again: at least, and to within


def kept_answers(exact: Outputs, rounded: Outputs, score_thr: float) -> tuple[int, int]:
    """Return how many answers two files share on an image, and how many there are.

    An answer is an object above the threshold, or a pixel outside the commonest class, in either.
    """
    if 'label_map' in exact:
        return same_pixels(exact['label_map'], rounded['label_map'])
    from torchvision.ops import box_iou

    is_same = box_iou(torch.tensor(exact['boxes']), torch.tensor(rounded['boxes'])).numpy()
    is_same = (is_same >= _SAME_IOU) & (exact['labels'][:, None] == rounded['labels'])
    is_same &= np.abs(exact['scores'][:, None] - rounded['scores']) <= _SAME_SCORE
    if 'masks' in exact:
        for i, j in np.argwhere(is_same):
            a, b = exact['masks'][i], rounded['masks'][j]
            is_same[i, j] = (a & b).sum() >= _SAME_IOU * (a | b).sum()
    is_kept = is_same.any(1)[exact['scores'] > score_thr]
    is_old = is_same.any(0)[rounded['scores'] > score_thr]
    return int(is_kept.sum()), len(is_kept) + int((~is_old).sum())


def require_accuracy(exact: Mapping[str, float], rounded: Mapping[str, float], most: float) -> None:
    """Raise a UsageError if any figure has fallen by more than `most` percent of its value."""
    drops = {
        name: 100 * (1 - np.nan_to_num(rounded.get(name, 0)) / value)
        for name, value in exact.items()
        if value > 0
    }
    if not drops and most < 100:
        raise UsageError(
            'the model finds nothing in these images, so the loss in int8 is unknown and no file '
            'was written. Give others with --images, or accept any loss with --max-drop 100'
        )
    worst = max(drops, key=drops.__getitem__, default='')
    if drops.get(worst, 0) > most:
        raise UsageError(
            f'in int8, {worst} falls from {exact[worst]:.4g} to {rounded.get(worst, 0):.4g}, which '
            f'is more than {most:g}%, so no file was written. Export in fp32, or accept that loss '
            f'with --max-drop {math.ceil(drops[worst])}'
        )
