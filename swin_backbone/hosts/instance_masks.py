"""From MaskFormer's enlarged masks to mmdet's instances, one mask at a time.

mmdet's own method makes seven copies of all the masks, a third of a prediction on a CPU.
Its shapes depend on its values, so it cannot be traced. It is known by its source instead.
"""

from __future__ import annotations

import hashlib
import inspect
import textwrap
from functools import cache
from types import CodeType
from typing import Any

import torch
from torch import Tensor

METHOD = 'instance_postprocess'
_DIGEST = 'e11fee8836497cdbfc5f676f93f1ce63bb29491c5b5edaac9983fa2b81eabd4f'  # of mmdet 3.3.0's


def is_mmdets(method: Any) -> bool:
    """Whether this is the code that `instances` stands in for."""
    return inspect.isfunction(method) and _is_known(method.__code__)


@cache
def _is_known(code: CodeType) -> bool:
    try:
        source = inspect.getsource(code)
    except OSError:
        return False
    if hashlib.sha256(source.encode()).hexdigest() != _DIGEST:
        return False
    file = compile(
        textwrap.dedent(source), '', 'exec'
    )  # the file may have changed since its import
    [compiled] = [value for value in file.co_consts if isinstance(value, CodeType)]
    return (compiled.co_names, compiled.co_consts[1:]) == (code.co_names, code.co_consts[1:])


def instances(method: Any, head: Any, class_logits: Tensor, mask_logits: Tensor) -> Any:
    """What `method(head, class_logits, mask_logits)` returns."""
    classes = head.num_classes
    scores = class_logits.softmax(-1)[:, :-1].flatten()
    scores, places = scores.topk(head.test_cfg.get('max_per_image', 100), sorted=False)
    is_thing = places % classes < head.num_things_classes
    scores, places = scores[is_thing], places[is_thing]

    masks = mask_logits.new_empty((len(places), *mask_logits.shape[1:]), dtype=torch.bool)
    confidences = mask_logits.new_empty(len(places), dtype=torch.float32)
    for row, query in enumerate((places // classes).tolist()):
        logits = mask_logits[query]
        inside = torch.gt(logits, 0, out=masks[row]).float()
        confidences[row] = logits.clamp(min=0).sigmoid_().mul(inside).sum() / (inside.sum() + 1e-6)

    result = method.__globals__['InstanceData']()
    result.bboxes = method.__globals__['mask2bbox'](masks)
    result.labels, result.scores, result.masks = places % classes, scores * confidences, masks
    return result
