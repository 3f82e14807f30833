"""What mmcv finds in `mmcv._ext`, once `swin-backbone setup` has installed that module.

The module holds one line, which makes `entry_point` its `__getattr__`. Installed copies of that
line outlive upgrades of this package, so the function keeps its name and place.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch

from ..errors import UsageError
from . import compiled_modules
from .deform_attention import ms_deform_attn_backward, ms_deform_attn_forward
from .deform_conv import modulated_deform_conv_backward, modulated_deform_conv_forward
from .focal_loss import sigmoid_focal_loss_backward, sigmoid_focal_loss_forward
from .nms import nms
from .roi_align import roi_align_backward, roi_align_forward
from .soft_nms import softnms

ENTRY_POINTS: dict[str, Callable[..., object]] = dict(
    nms=nms,
    softnms=softnms,
    roi_align_forward=roi_align_forward,
    roi_align_backward=roi_align_backward,
    sigmoid_focal_loss_forward=sigmoid_focal_loss_forward,
    sigmoid_focal_loss_backward=sigmoid_focal_loss_backward,
    ms_deform_attn_forward=ms_deform_attn_forward,
    ms_deform_attn_backward=ms_deform_attn_backward,
    modulated_deform_conv_forward=modulated_deform_conv_forward,
    modulated_deform_conv_backward=modulated_deform_conv_backward,
    get_compiler_version=lambda: 'swin-backbone',
    get_compiling_cuda_version=lambda: 'not available',
)


def entry_point(name: str) -> Callable[..., object]:
    """Return the op of this name. mmcv asks for all at import, so a missing one fails if called."""
    if name.startswith('_'):
        raise AttributeError(name)
    if name in ENTRY_POINTS and not _has_compiled_ops():
        return ENTRY_POINTS[name]
    return partial(_call_compiled, name)


def _call_compiled(name: str, /, *arguments: Any, **options: Any) -> object:
    """Call the op in the compiled module that ours hides; or ours, where that does not work."""
    if name not in ENTRY_POINTS:
        try:
            return getattr(compiled_modules.load('_ext', _folder()), name)(*arguments, **options)
        except ImportError as error:
            raise UsageError(
                f"mmcv's op {name} is not among those that swin-backbone supplies, and mmcv's own "
                f'does not load: {error}. Run: swin-backbone setup --compile'
            ) from None
    if arguments:
        device = arguments[0].device
    else:  # a question about the build
        device = torch.device('cuda' if torch.cuda.is_available() else 'cpu')
    compiled = _compiled_for(device)
    op = ENTRY_POINTS[name] if compiled is None else getattr(compiled, name)
    return op(*arguments, **options)


def _has_compiled_ops() -> bool:
    return compiled_modules.working('_ext', [_folder()], lambda module: True) is not None


@cache
def _compiled_for(device: torch.device) -> ModuleType | None:
    boxes = torch.tensor([[0, 0, 9, 9], [1, 1, 9, 9]], dtype=torch.float32, device=device)

    def works(module: Any) -> bool:
        return len(module.nms(boxes, boxes[:, 0].contiguous(), iou_threshold=0.5, offset=0)) == 1

    return compiled_modules.working('_ext', [_folder()], works)


def _folder() -> str:
    import mmcv

    return mmcv.__path__[0]
