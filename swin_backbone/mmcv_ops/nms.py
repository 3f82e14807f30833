"""Non-maximum suppression."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..backends.casts import widened
from ..errors import require


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Return the indices of the boxes that no better kept box overlaps, by falling score.

    `boxes` is (N, 4). With an `offset` of 1, a box includes its last row and column of pixels.
    """
    refuse_16_bits(boxes)
    # torchvision would order tied scores otherwise, so it gets the ranks from mmcv's sort.
    order = widened(scores).sort(0, descending=True).indices
    boxes = boxes[order]
    boxes[:, 2:] += offset
    ranks = torch.arange(len(order), 0, -1, dtype=boxes.dtype, device=boxes.device)
    # mmcv compares in fp32, where an overlap of 3/10 does not exceed 0.3.
    return order[
        require('torchvision.ops', 'NMS').nms(boxes, ranks, float(np.float32(iou_threshold)))
    ]


def refuse_16_bits(boxes: Tensor) -> None:
    """Raise TypeError for boxes in fp16 or bf16, as mmcv's compiled op does."""
    if boxes.dtype in (torch.float16, torch.bfloat16):
        raise TypeError(
            f'NMS cannot take boxes in {boxes.dtype}: batched_nms moves each class far from the '
            'others, where 16 bits no longer tell boxes apart. Give it boxes.float()'
        )
