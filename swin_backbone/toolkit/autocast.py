"""Running a detector or a segmenter under autocast, with its coordinates and losses in fp32.

mmdet gives anchors, boxes and sampling positions the type of the feature maps. In bf16, those
beyond 512 px would be rounded to multiples of 4 px. Its matching costs overflow fp16, and SciPy
and NumPy take no bf16. So the layers run in 16 bits, and what follows from their outputs does not.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..backends.casts import widened

# The methods of any head that turn its outputs into losses or predictions.
_FP32_METHODS = ('loss_by_feat', 'loss_and_target', 'predict_by_feat')
# More methods, by the name of a base class, so that only the toolbox in use is imported.
_FP32_METHOD_OF = dict(
    BaseRoIExtractor='forward',
    DETRHead='forward',  # adds to the boxes in place
    DetectionTransformer='pre_transformer',  # makes the reference points
    DDQDETR='pre_decoder',  # this and the next run NMS
    DDQTransformerDecoder='select_distinct_queries',
    BasePanopticFusionHead='predict',
    BaseSegmentor='postprocess_result',
)


def mix_precision(model: nn.Module, device: str, dtype: torch.dtype) -> None:
    """Make every call of `model` run under autocast: in training, validation and test."""
    for module in model.modules():
        bases = type(module).__mro__
        names = {*_FP32_METHODS, *(_FP32_METHOD_OF.get(base.__name__) for base in bases)}
        if any(base.__name__ == 'MultiScaleDeformableAttention' for base in bases):
            module.get_submodule('value_proj').register_forward_hook(_widen_values)
        elif any(base.__module__.startswith('mmcv.ops.') for base in bases):
            names.add('forward')  # a compiled mmcv's kernels take no bf16
        for name in names:
            if name and hasattr(module, name):
                setattr(module, name, partial(_in_fp32, device, getattr(module, name)))
    # Test-time augmentation calls the model within it.
    inner = model.module if hasattr(model, 'merge_preds') else model
    inner.forward = partial(_under_autocast, device, dtype, inner.forward)  # type: ignore[union-attr]


def _under_autocast(
    device: str, dtype: torch.dtype, method: Callable, /, *args: Any, **kwargs: Any
) -> Any:
    with torch.autocast(device, dtype):
        return method(*args, **kwargs)


def _in_fp32(device: str, method: Callable, /, *args: Any, **kwargs: Any) -> Any:
    with torch.autocast(device, enabled=False):
        return method(*_all_widened(args), **_all_widened(kwargs))


def _widen_values(layer: nn.Module, inputs: Any, values: Tensor) -> Tensor:
    """Deformable attention rounds its sampling positions to the type of these."""
    return widened(values)


def _all_widened(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_floating_point():
        return widened(value)
    if type(value) in (list, tuple):
        return type(value)(map(_all_widened, value))
    if type(value) is dict:
        return {key: _all_widened(item) for key, item in value.items()}
    return value
